site_name: skactive
theme: readthedocs
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            filters: ["!^_"]
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - concepts.md
  - pool.md
  - command.md
  - tables.md
  - choosing.md
  - rows.md
  - oracles.md
  - labelers.md
  - store.md
  - tuning.md
  - streams.md
  - dask.md
  - report.md
  - bound.md
  - papers.md
  - benchmarks.md
  - limits.md
  - moving.md
  - api.md
  - architecture.md
  - changelog.md
