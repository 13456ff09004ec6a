site_name: kernelopt
site_description: "Kernel methods as convex optimisation: any loss, proven optimal, fast."
# Plain file links, so that the site can be read from a folder with no server.
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: readthedocs
  navigation_depth: 2

nav:
  - Overview: index.md
  - Start:
      - Tutorial: tutorial.md
      - Worked examples: examples.md
      - Gallery: gallery.md
      - Coming from scikit-learn or LIBSVM: migrating.md
  - Guide:
      - Functions and constraints: functions.md
      - Kernels: kernels.md
      - Learning the kernel: kernel-learning.md
      - Positive semi-definiteness: psd.md
      - Solvers and troubleshooting: solvers.md
      - Large data: large.md
      - Tuning: tuning.md
      - Influence and uncertainty: uncertainty.md
      - Estimators: estimators.md
      - Capacity: capacity.md
      - Plots: plots.md
      - Command line: command-line.md
      - Model files: model-files.md
      - Extending: extending.md
  - Reference:
      - Mathematics: mathematics.md
      - What a certificate proves: proof.md
      - Performance: performance.md
      - API: api.md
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
