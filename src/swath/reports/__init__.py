"""Results for people to read: tables, histograms and pictures."""
