# Serves the model that rayjob.yaml trained, on KubeRay 1.7, at http://elision-gateway-serve-svc:8000.
# Edit the image and the node selectors as there, and make the clients' token first:
#   kubectl create secret generic elision-token --from-literal=token="$(openssl rand -hex 32)"
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: elision-gateway
spec:
  # To stand in front of a provider, drop the recipe, the generator group and the overrides of `run` and
  # `generator`, and add one such as gateway.upstream=https://api.openai.com/v1.
  serveConfigV2: |
    proxy_location: EveryNode
    http_options:
      host: 0.0.0.0
      port: 8000
    # A path may hold the token.
    logging_config:
      log_level: ERROR
      enable_access_log: false
    applications:
      - name: elision-gateway
        route_prefix: /
        import_path: elision.services.gateway.application:build
        args:
          recipe: qwen3-8b
          overrides:
            - ray.address=auto
            - ray.role_cpus=1
            - run.dir=/shared/runs/qwen3-8b
            - generator.replicas=2
            - generator.resources.generator=1
  # Keeps requests off the head. Otherwise the operator would need port 8000 too, to probe the head's proxy.
  excludeHeadPodFromServeSvc: true
  rayClusterConfig:
    rayVersion: 2.61.0
    # Ray's own token, which KubeRay makes. Clients never need it.
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
      securityContext: &unprivileged
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    headGroupSpec:
      rayStartParams: {}
      # Puts the replicas on workers, as Serve gives a worker a proxy only while it has a replica.
      resources: {CPU: "0"}
      template:
        metadata: &metadata
          labels:
            # For network-policy.yaml. KubeRay's own ray.io/cluster has a random suffix.
            elision/cluster: gateway
        spec:
          nodeSelector: &on-demand-cpu
            elision/pool: cpu
          restartPolicy: Never
          terminationGracePeriodSeconds: &grace 120
          securityContext: &user
            runAsNonRoot: true
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray
              image: &image elision:0.1.0
              securityContext: *unprivileged
              env: &env
                - name: ELISION_TOKEN
                  valueFrom:
                    secretKeyRef: {name: elision-token, key: token}
                # On SIGTERM, Ray marks its node as draining and waits this long for open requests to finish.
                - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "100"}
                - {name: HF_HOME, value: /shared/huggingface}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
                - {name: scratch, mountPath: /tmp}
                - {name: shm, mountPath: /dev/shm}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: elision-shared}
            - name: scratch
              emptyDir: {}
            # Ray's object store takes 30% of a pod's memory from here.
            - name: shm
              emptyDir: {medium: Memory, sizeLimit: 32Gi}
    workerGroupSpecs:
      - groupName: gateway
        replicas: 1
        minReplicas: 1
        maxReplicas: 3
        rayStartParams: {}
        # The fourth core is for Serve's proxy.
        resources: {CPU: "3"}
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
      # KubeRay calls a worker ready only if it has a proxy, so these pods may work and still show as not ready.
      - groupName: generator
        replicas: 2
        minReplicas: 2
        # Room for replacements beside pods that drain.
        maxReplicas: 4
        rayStartParams: {}
        resources: {generator: "1"}
        template:
          metadata: *metadata
          spec:
            nodeSelector:
              elision/pool: a100-spot
            tolerations:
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
                  limits: {cpu: "8", memory: 96Gi, nvidia.com/gpu: 1}
                  requests: {ephemeral-storage: 50Gi}
                volumeMounts: *mounts
            volumes: *volumes
