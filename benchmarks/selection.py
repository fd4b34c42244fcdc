"""The `--rows` option."""

from fnmatch import fnmatchcase


def add_rows_option(parser, rows):
    """It takes names or patterns, apart by spaces or commas, and gives lists of names."""

    def matching(patterns):
        found = {each: [name for name in rows if fnmatchcase(name, each)] for each in patterns.split(",")}
        for pattern, names in found.items():
            if not names:
                parser.error(f"no row matches {pattern}; the rows are {', '.join(rows)}")
        return [name for names in found.values() for name in names]

    parser.add_argument("--rows", nargs="+", type=matching, default=[list(rows)], help=f"of {', '.join(rows)}")


def chosen_rows(options):
    return list(dict.fromkeys(name for names in options.rows for name in names))
