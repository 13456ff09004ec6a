site_name: kernelopt
site_description: "Kernel methods as convex optimisation: any loss, proven optimal, fast."
# Plain file links, so that the site can be read from a folder with no server.
use_directory_urls: false
exclude_docs: "*.py*"
hooks: [docs/api.py]
theme:
  name: readthedocs
  navigation_depth: 2

nav:
  - Overview: index.md
  - Tutorial:
      - Tutorial: tutorial.md
      - Gallery: gallery.md
  - How-to guides:
      - scikit-learn: estimators.md
      - Real data: data.md
      - Your own loss, penalty or kernel: extending.md
      - Functions and constraints: functions.md
      - Tuning and validation: tuning.md
      - Influence and uncertainty: uncertainty.md
      - Plots and capacity: diagnostics.md
      - Large data and clusters: large.md
      - Deployment: deployment.md
  - Reference:
      - API: api.md
      - Command line: command-line.md
      - Kernels: kernels.md
      - Solvers and troubleshooting: solvers.md
      - Mathematics and proof: proof.md
      - Performance: performance.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc:
      permalink: "#"
  - pymdownx.highlight:
      use_pygments: false
  - pymdownx.superfences
  # $...$ and $$...$$ become MathML at build time, so formulas need no script.
  - l2m4m:LaTeX2MathMLExtension

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: __all__
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
