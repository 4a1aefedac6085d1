# For KubeRay: `kubectl apply -f kuberay.yaml`. Not run on a cloud. docs/clusters.md says how it was checked.
# The image is built from infosweep's Dockerfile. The GPU nodes need an NVIDIA driver of 580 or later.
# In params.yaml: cluster: { workers: 8, worker: { CPU: 4, GPU: 1 } }
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: infosweep
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # its cores are for the drivers
    template:
      spec:
        containers:
          - name: head
            image: registry.example.org/infosweep:0.1.0
            resources:
              limits: { cpu: "4", memory: 16Gi }
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: registry.example.org/infosweep:0.1.0
              resources:
                limits: { cpu: "4", memory: 16Gi, nvidia.com/gpu: "1" }
