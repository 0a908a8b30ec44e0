title: "Kang and Bien: max-min learning on an overhead crane"
note: >-
  The fuzzy learner gets 50 trials to satisfy both objectives to 0.8, starting from a weight w on the position
  controller. Failed trials include the warm-up. The neural arms control the force directly, and show their last policy.
seeds: 20
arms:
  paper's rule, w 0.9: &fuzzy
    group: Failed trials until satisfaction
    algo: maxmin_fuzzy
    env: OverheadCraneSupervisor-v0
    n_timesteps: 100000
    eval_episodes: 1
    stop_when_satisfied: true
    initial_weight: 0.9
  zero rate, w 0.9: {<<: *fuzzy, learning_rate: 0}
  negated error, w 0.9: {<<: *fuzzy, td_error: negated}
  random sign, w 0.9: {<<: *fuzzy, td_error: random}
  paper's rule, w 0.1: &low {<<: *fuzzy, initial_weight: 0.1}
  zero rate, w 0.1: {<<: *low, learning_rate: 0}
  negated error, w 0.1: {<<: *low, td_error: negated}
  random sign, w 0.1: {<<: *low, td_error: random}

  revival, w 0.9: {<<: *fuzzy, group: After the rope doubles, then: {env_kwargs: {length: 2}}}
  revival, w 0.1: {<<: *low, group: After the rope doubles, then: {env_kwargs: {length: 2}}}

  return rule, 1.5/4: &neural
    group: Deadlines of 1.5 and 4 s
    algo: maxmin_ppo
    env: OverheadCraneMO-v0
    env_kwargs: {t_min: 1.5, t_max: 4, horizon: 6, hold: 10}
    n_timesteps: 400000
    n_envs: 16
    eval_episodes: 1
    n_steps: 128
    gamma: 0.97
    learning_rate: lin_1e-3
    weight_floor: 0.5
    policy_kwargs: {log_std_init: -1}
  state rule, 1.5/4: {<<: *neural, rule: state}
  equal weights, 1.5/4: {<<: *neural, weight_rate: 0}
  weights 3 to 1, 1.5/4: {<<: *neural, weight_rate: 0, weights: [3, 1]}
  return rule, 1.5/3: &tighter
    <<: *neural
    group: Deadlines of 1.5 and 3 s
    env_kwargs: {t_min: 1.5, t_max: 3, horizon: 6, hold: 10}
  state rule, 1.5/3: {<<: *tighter, rule: state}
  equal weights, 1.5/3: {<<: *tighter, weight_rate: 0}
  weights 3 to 1, 1.5/3: {<<: *tighter, weight_rate: 0, weights: [3, 1]}
