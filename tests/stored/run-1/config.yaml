run:
  dir: /tmp/run-1
  seed: 0
  steps: 12
  checkpoint_every: 4
  keep_weights: 1
  silence_seconds: 10.0
  stuck_seconds: 300.0
  stall_seconds: 3600.0
  max_restarts: 5
  scale_seconds: 60.0
model:
  path: null
  tiny:
    width: 32
    layers: 1
  dtype: float32
ray:
  address: null
  role_cpus: 0.25
env:
  name: tests.environments:Echo
  options:
    delay: 0.3
  mix: {}
  external: false
  weight: 1.0
  max_turns: 6
  hosts: 1
  max_hosts: null
  resources: {}
  cpus: null
  gpus: 0.0
  memory_gb: null
  runtime_env: {}
  timeout_seconds: 120.0
  patience_seconds: 600.0
context:
  policy: omit
  options: {}
rollout:
  workers: 1
  max_workers: null
  resources: {}
  max_turn_tokens: 16
  max_episode_tokens: 32768
  max_context: 1024
generator:
  engine: auto
  replicas: 1
  max_replicas: null
  gpus: 0
  resources: {}
  temperature: 0.6
  max_batch: 96
buffer:
  capacity_tokens: 100000000
  straggler_seconds: 600.0
  keep_gb: 100.0
  resources: {}
learner:
  ranks: 1
  min_ranks: 1
  gpus: 0
  resources: {}
  learning_rate: 0.001
  anneal: true
  weight_decay: 0.01
  max_grad_norm: 1.0
  pack_tokens: 4096
  activation_checkpointing: false
algorithm:
  method: grpo
  group_size: 4
  groups_per_step: 2
  max_staleness: 2
  mu: 0.5
  omission_reward: cost
  prices: flat
  sampling: tree
  advantage: task
  min_spread: 0.1
  clip: 0.2
  beta: 0.001
  preference_beta: null
  depo_alpha: 2.0
cold_start:
  data: auto
  single_turn: true
  multi_turn: true
  episodes: 4000
  steps: 150
  batch_size: 5
  learning_rate: 0.008
  omit_thoughts: 0.3
  omit_observations: 0.3
  plain_steps: 0
  max_repeats: 8
eval:
  episodes: 4
  samples: 1
  temperature: 0.3
  every: 0
  prices: default
analysis:
  dir: ''
  teacher: model
  tasks: 30
  samples: 8
  max_turn: 12
  temperature: 1.0
  tolerance: 0.0
  tokens: transcript
endpoint:
  url: null
  model: ''
  tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
  concurrency: 16
  timeout_seconds: 600.0
  body: {}
  body_without_thought: {}
diet:
  reducer: rules
  delay: 2
  context: 1
  threshold: 500
  prices: default
  signatures_bind: true
  llmlingua_model: microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank
  reflector:
    url: null
    model: ''
    beside: false
    timeout_seconds: 30.0
    concurrency: 64
    input_price: 0.083
    output_price: 0.667
    body: {}
gateway:
  host: 127.0.0.1
  port: 8000
  certificate: null
  key_file: null
  upstream: null
  timeout_seconds: 600.0
  max_request_mb: 64.0
  min_replicas: 1
  max_replicas: 8
  requests_per_replica: 256
  scale_seconds: 15.0
  cache_markers: true
  store_mb: 256.0
  store_seconds: 3600.0
  grammar: true
  episode_seconds: 600.0
