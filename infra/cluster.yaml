# Trains Qwen3-8B on AWS with Ray's cluster launcher. EC2 has 80 GB A100s only in eights, hence the counts.
# Edit the lines marked so, and then:
#
#   ray up infra/cluster.yaml
#   ray exec infra/cluster.yaml 'ray job submit --no-wait -- \
#     elision train qwen3-8b ray.address=auto run.dir=/shared/runs/qwen3-8b \
#     buffer.resources.buffer=1 \
#     learner.resources.learner=1 learner.ranks=8 learner.min_ranks=4 \
#     generator.resources.generator=1 generator.replicas=8 generator.max_replicas=16 \
#     env.resources.environment=1 env.max_hosts=8 \
#     rollout.resources.environment=1 rollout.max_workers=8'
#
# Nothing here passes EC2's spot notice to Ray, so a reclaimed node's generators are replaced only once it is gone.
cluster_name: elision
max_workers: 5
# Longer than a GPU node takes to start, so that a short lull does not cost one.
idle_timeout_minutes: 15

# `ray up` makes ~/.ray/auth_token if there is none, and copies it to every node.
auth_mode: token

provider:
  type: aws
  region: us-east-1
  # Edit: a zone where your account can have p4de instances. Only one, as weights between zones are billed.
  availability_zone: us-east-1c
  cache_stopped_nodes: false
  # Ray makes this group with every port open among the nodes, and only SSH from outside.
  # Reach the dashboard through `ray dashboard infra/cluster.yaml`.
  security_group:
    GroupName: elision

auth:
  ssh_user: ubuntu

docker:
  # Edit: the image of infra/Dockerfile, where the nodes can pull it.
  image: elision:0.1.0
  container_name: elision
  run_options:
    - --volume /shared:/shared
    - --env HF_HOME=/shared/huggingface
    # auth_mode reaches only the start commands, and `ray exec` needs it too.
    - --env RAY_AUTH_MODE=token
    - --ulimit nofile=65536:65536

# On each node, before its container starts.
initialization_commands:
  - command -v mount.nfs4 || (sudo apt-get update && sudo apt-get install --yes nfs-common)
  - sudo mkdir -p /shared
  # Edit: an EFS file system whose mount target takes NFS from the nodes' subnet.
  - >-
    mountpoint -q /shared ||
    sudo mount -t nfs4 -o nfsvers=4.1,rsize=1048576,wsize=1048576,hard,timeo=600,retrans=2,noresvport
    fs-EDIT.efs.us-east-1.amazonaws.com:/ /shared
  - sudo chown 1000:1000 /shared

head_node_type: head
available_node_types:
  # Runs the driver and the buffer.
  head:
    resources: {CPU: 8, buffer: 1}
    node_config:
      InstanceType: m7i.2xlarge
      # Edit: an Ubuntu image with Docker, NVIDIA's container toolkit and a driver for CUDA 13, such as
      # the Deep Learning Base GPU AMI. Ray's default is too old.
      ImageId: &ami ami-EDIT
      # For the image, and for each generator's copy of the weights in /tmp.
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 400, VolumeType: gp3, Throughput: 500, Encrypted: true}
  learner:
    min_workers: 1
    max_workers: 1
    resources: {CPU: 96, GPU: 8, learner: 8}
    docker: &gpus
      worker_run_options: [--gpus all]
    node_config:
      InstanceType: p4de.24xlarge
      ImageId: *ami
      BlockDeviceMappings: *disk
  generator:
    min_workers: 1
    max_workers: 2
    resources: {CPU: 96, GPU: 8, generator: 8}
    docker: *gpus
    node_config:
      InstanceType: p4de.24xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *ami
      BlockDeviceMappings: *disk
  # Environment hosts and rollout workers, with a core for each.
  environment:
    min_workers: 1
    max_workers: 2
    resources: {CPU: 8, environment: 8}
    node_config:
      InstanceType: m7i.2xlarge
      ImageId: *ami
      BlockDeviceMappings: *disk

# Empty, or Ray's default would look for a Ray to install.
setup_commands: []
# The autoscaler calls EC2.
head_setup_commands:
  - pip install --user boto3

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
