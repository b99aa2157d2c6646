site_name: geodesics
site_description: Representation geodesics of Leaky ResNets, with measured errors, in JAX
use_directory_urls: false # so that site/index.html opens from the disk
exclude_docs: |
  *.py
  __pycache__/

nav:
  - Home: index.md
  - Getting started:
      - getting-started/python.md
      - getting-started/command-line.md
  - Guides:
      - guides/certificates.md
      - guides/rank.md
      - guides/methods.md
      - guides/sweeps.md
      - guides/derivatives.md
      - guides/scaling.md
      - guides/reading-layers.md
      - guides/fields.md
      - guides/bvpax.md
  - Reference:
      - reference/api.md
      - reference/files.md
      - reference/glossary.md
  - Background:
      - background/theory.md
      - background/papers.md
      - background/performance.md
      - background/architecture.md

theme:
  name: material
  font: false # the pages load nothing from the network
  features: [content.code.copy, navigation.sections, toc.follow]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., solvers]
          options:
            docstring_options:
              # One entry may describe several arguments, as in "x, y: ...".
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            extensions: [docs/griffe_extension.py]
            filters: public
            group_by_category: false
            line_length: 80
            members_order: alphabetical
            merge_init_into_class: true
            preload_modules: [solvekit] # bvpax exports some of its names
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
