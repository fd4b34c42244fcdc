# An ML-Agents sampler file. One draw serves all envs for 500 steps of each.
resampling-interval: 500

mass:
  sampler-type: multirange_uniform
  intervals: [[0.3, 2], [4, 8]]

gravity:
  sampler-type: uniform
  min_value: 5
  max_value: 15

scale:
  sampler-type: gaussian
  mean: 1.5
  st_dev: 0.5
  min_value: 0.5
