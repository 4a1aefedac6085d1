# For Ray's cluster launcher: `ray up ray-aws.yaml`. Checked against Ray's schema; not run on a cloud.
cluster_name: infosweep
max_workers: 8
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu
docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: ray
head_node_type: head
available_node_types:
  head:
    node_config: { InstanceType: m6i.xlarge, BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 150 } }] }
    resources: { CPU: 0 } # its cores are for the drivers
  gpu:
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: { MarketType: spot }
      BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 150 } }]
    resources: { CPU: 8, GPU: 1 }
    min_workers: 0
    max_workers: 8
file_mounts:
  ~/wheels: ./dist # from `pip wheel --no-deps --wheel-dir dist .`
setup_commands:
  - pip install ~/wheels/infosweep-*.whl
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
