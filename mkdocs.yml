site_name: bandwise
site_description: The right kernel density estimate, at once, and how sure its bandwidth is
theme:
  name: material
  font: false
  features: [content.code.copy]
nav:
  - Getting started: index.md
  - The adaptive estimate: adaptive.md
  - Recipes: recipes.md
  - Choosing a method: choosing.md
  - How sure is the bandwidth: interval.md
  - Real data: real-data.md
  - Series and chains: dependence.md
  - Bounds, angles, logs and dates: support.md
  - The estimate: density.md
  - Modes, differences and quantiles: inference.md
  - Several variables, adaptive: adaptive-several.md
  - Several variables, one matrix: several-variables.md
  - Many groups: groups.md
  - Pictures: pictures.md
  - Other libraries: other-libraries.md
  - The command: command.md
  - Reading files: files.md
  - Large data: large-data.md
  - The paper: paper.md
  - Performance: performance.md
  - Reference: reference.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
