site_name: embedkit
site_dir: build/site
use_directory_urls: false # so that the site also opens as files
theme:
  name: material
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
