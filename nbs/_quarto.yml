project:
  type: website
  output-dir: _docs

format:
  html:
    theme: cosmo
    css: styles.css
    toc: true
    tbl-colwidths: false
    code-overflow: scroll
    html-math-method: mathml
    grid:
      body-width: 900px

website:
  title: rlnb
  search: true
  sidebar:
    style: docked
    collapse-level: 2
    contents:
      - text: Start
        href: index.ipynb
      - section: Tutorials
        contents:
          - tutorials/1_first_agent.ipynb
          - tutorials/2_ppo_from_parts.ipynb
          - tutorials/14_q_learning.ipynb
          - tutorials/3_curricula.ipynb
          - tutorials/13_xland.ipynb
          - tutorials/4_continual_learning.ipynb
          - tutorials/5_driving.ipynb
          - tutorials/6_denoising.ipynb
          - tutorials/12_demonstrations.ipynb
          - tutorials/15_several_agents.ipynb
          - tutorials/7_comparing.ipynb
          - tutorials/8_own_curriculum.ipynb
          - tutorials/9_research_loop.ipynb
          - tutorials/10_own_environment.ipynb
          - tutorials/11_plasticity.ipynb
      - section: Guides
        contents: guides/*.ipynb
      - section: API reference
        href: reference/index.qmd
        contents:
          - reference/runs.qmd
          - reference/studies.qmd
          - reference/learners.qmd
          - reference/curricula.qmd
          - reference/envs.qmd
          - reference/datasets.qmd
          - reference/analysis.qmd
          - reference/views.qmd
          - reference/tracking.qmd
          - reference/core.qmd
          - reference/networks.qmd
          - reference/experience.qmd
          - reference/compiling.qmd
          - reference/utils.qmd
      - section: Source notebooks
        contents:
          - auto: api/core
          - auto: api/envs
          - auto: api/networks
          - auto: api/experience
          - auto: api/learners
          - auto: api/curricula
          - auto: api/analysis
          - auto: api/storage
          - auto: api/training
          - auto: api/views
          - auto: api/datasets
          - auto: api/tracking
          - auto: api/runs
          - auto: api/studies
          - auto: api/compiling
          - auto: api/export
          - auto: api/utils
          - api/cli.ipynb
