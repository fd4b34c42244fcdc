site_name: Swath
site_description: A reinforcement-learning library built on episodes
strict: true
use_directory_urls: false
hooks: [scripts/site_pages.py]
theme: readthedocs
extra_css: [site.css]
markdown_extensions: [{toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_labels: false
            show_attribute_values: false
            show_if_no_docstring: true
            merge_init_into_class: true
            members: []
            separate_signature: true
            show_signature_annotations: true
            line_length: 90
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
not_in_nav: |
  /examples/
  /LICENSE.md

nav:
  - Getting started:
      - Overview: README.md
      - tutorial.md
      - envs.md
      - choosing.md
      - untuned.md
      - troubleshooting.md
      - migrating.md
  - Training:
      - runs.md
      - connectors.md
      - networks.md
      - hooks.md
      - replay.md
      - generalization.md
  - Kinds of task:
      - pixels.md
      - goals.md
      - multi_agent.md
      - batched.md
      - offline.md
      - tabular.md
  - After training:
      - questions.md
      - comparing.md
      - tuning.md
      - deploying.md
  - Scaling and extending:
      - sampling.md
      - clusters.md
      - episodes.md
      - algorithms.md
  - Reference:
      - concepts.md
      - config.md
      - api.md
      - combinations.md
      - benchmarks.md
      - examples/index.md
      - architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md
