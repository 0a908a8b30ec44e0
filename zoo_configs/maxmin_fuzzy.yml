OverheadCraneSupervisor-v0:
  policy: FuzzyPolicy
  n_timesteps: 60000
  initial_weight: 0.9
