site_name: embedkit
site_dir: build/site
use_directory_urls: false # so that the site also opens as files
theme:
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            inherited_members: true
            filters: ["!^_"]
            show_root_heading: true
            show_source: false
            show_bases: false
nav:
  - index.md
  - Guides: [guides/place.md, guides/stream.md, guides/track.md]
  - Before you start: [choosing.md, reading-a-map.md, migrating.md]
  - Strategies: [standard.md, frozen-maps.md, parametric.md, dynamic.md]
  - What is new: [novelty.md, batches.md, monitor.md, states.md]
  - Tools: [command-line.md, files.md, plots.md, serve.md, metrics.md, anndata.md, large-data.md, cuda.md]
  - Reference:
      - api.md
      - reference/estimators.md
      - reference/results.md
      - reference/monitoring.md
      - reference/tools.md
      - model-file.md
      - mathematics.md
      - architecture.md
  - Evidence:
      - benchmarks.md
      - benchmarks/standard.md
      - benchmarks/placing.md
      - benchmarks/novelty.md
      - benchmarks/batches.md
      - benchmarks/monitor.md
      - benchmarks/parametric.md
      - benchmarks/dynamic.md
      - benchmarks/serve.md
      - benchmarks/pictures.md
      - benchmarks/commands.md
      - benchmarks/operations.md
      - reproductions.md
