# For Ray's cluster launcher: `ray up ray-aws.yaml`. Checked against Ray's schema; not run on a cloud.
# In params.yaml: cluster: { workers: 8, worker: { CPU: 8, GPU: 1 } }
# Ray's default machine image has too old a driver. Put this one's id, for your region, in both places below:
#   aws ssm get-parameter --query Parameter.Value \
#     --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
cluster_name: infosweep
max_workers: 8
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu
docker:
  image: registry.example.org/infosweep:0.1.0 # built from infosweep's Dockerfile
  container_name: ray
head_node_type: head
available_node_types:
  head:
    node_config:
      ImageId: ami-REPLACE
      InstanceType: m6i.xlarge
      BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 150 } }]
    resources: { CPU: 0 } # its cores are for the drivers
  gpu:
    node_config:
      ImageId: ami-REPLACE
      InstanceType: g5.2xlarge
      InstanceMarketOptions: { MarketType: spot }
      BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 150 } }]
    resources: { CPU: 8, GPU: 1 }
    min_workers: 0
    max_workers: 8
setup_commands: [] # the image has all that is needed
head_setup_commands:
  - pip install boto3 # with which the head starts workers
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
