# Trains Qwen3-8B on KubeRay 1.7: the learner on on-demand A100s, the generators on spot ones.
# Edit the image, and label your node pools with `elision/pool` or change the node selectors.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: elision-train
spec:
  # Each role takes a custom resource that only one group offers. Fewer than four ranks run short of memory.
  entrypoint: >-
    elision train qwen3-8b ray.address=auto run.dir=/shared/runs/qwen3-8b
    buffer.resources.buffer=1
    learner.resources.learner=1 learner.min_ranks=4
    generator.resources.generator=1 generator.max_replicas=8
    env.resources.environment=1 env.max_hosts=8
    rollout.resources.environment=1 rollout.max_workers=8
  # Each retry makes a new cluster, where the same command resumes the run. KubeRay does not retry once the head
  # has been silent for the operator's RAYJOB_STATUS_CHECK_TIMEOUT_SECONDS, so raise that from its 300.
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      nodeSelector: &on-demand-cpu
        elision/pool: cpu
      securityContext: &user
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ray-job-submitter
          image: &image elision:0.1.0
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            limits: {cpu: 500m, memory: 1Gi}
  rayClusterSpec:
    rayVersion: 2.61.0
    # KubeRay makes the token, keeps it in a Secret named after the cluster, and gives it to every pod.
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      # Longer than a generator takes to start, so that a short lull does not cost a node.
      idleTimeoutSeconds: 300
      securityContext: *unprivileged
    # Runs the driver and the buffer.
    headGroupSpec:
      rayStartParams: {}
      resources: {buffer: "1"}
      template:
        metadata: &metadata
          labels:
            # For network-policy.yaml. KubeRay's own ray.io/cluster has a random suffix.
            elision/cluster: train
        spec:
          nodeSelector: *on-demand-cpu
          restartPolicy: Never
          terminationGracePeriodSeconds: &grace 120
          securityContext: *user
          containers:
            - name: ray
              image: *image
              securityContext: *unprivileged
              env: &env
                # On SIGTERM, Ray marks its node as draining and waits this long for the roles to move.
                # With the grace period, it fits in the two minutes that EC2 gives a spot node.
                - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "100"}
                # The model is downloaded once, not by each new pod.
                - {name: HF_HOME, value: /shared/huggingface}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}  # the gateway, with env.external
              resources:
                limits: {cpu: "4", memory: 32Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
                - {name: scratch, mountPath: /tmp}
                - {name: shm, mountPath: /dev/shm}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: elision-shared}
            - name: scratch
              emptyDir: {}
            # Weights travel through Ray's object store, which takes 30% of a pod's memory from here.
            - name: shm
              emptyDir: {medium: Memory, sizeLimit: 128Gi}
    workerGroupSpecs:
      # One pod for all ranks, so that they talk over NVLink.
      - groupName: learner
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        resources: {learner: "4"}
        template:
          metadata: *metadata
          spec:
            nodeSelector:
              elision/pool: a100
            tolerations: &gpu-taint
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            restartPolicy: Never
            terminationGracePeriodSeconds: *grace
            securityContext: *user
            containers:
              - name: ray
                image: *image
                securityContext: *unprivileged
                env: *env
                resources:
                  limits: {cpu: "32", memory: 384Gi, nvidia.com/gpu: 4}
                  requests: {ephemeral-storage: 50Gi}
                volumeMounts: *mounts
            volumes: *volumes
      - groupName: generator
        replicas: 4
        minReplicas: 4
        # Two more than generator.max_replicas, for replacements beside pods that drain.
        maxReplicas: 10
        rayStartParams: {}
        resources: {generator: "1"}
        template:
          metadata: *metadata
          spec:
            nodeSelector:
              elision/pool: a100-spot
            tolerations: *gpu-taint
            restartPolicy: Never
            terminationGracePeriodSeconds: *grace
            securityContext: *user
            containers:
              - name: ray
                image: *image
                securityContext: *unprivileged
                env: *env
                resources:
                  limits: {cpu: "8", memory: 96Gi, nvidia.com/gpu: 1}
                  # A generator keeps a copy of the weights in /tmp.
                  requests: {ephemeral-storage: 50Gi}
                volumeMounts: *mounts
            volumes: *volumes
      # Environment hosts and rollout workers, with a core for each.
      - groupName: environment
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        resources: {environment: "4"}
        template:
          metadata: *metadata
          spec:
            nodeSelector: *on-demand-cpu
            restartPolicy: Never
            terminationGracePeriodSeconds: *grace
            securityContext: *user
            containers:
              - name: ray
                image: *image
                securityContext: *unprivileged
                env: *env
                resources:
                  limits: {cpu: "4", memory: 16Gi}
                volumeMounts: *mounts
            volumes: *volumes
