# Run folders and downloaded models, mounted at /shared in every Ray pod.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: elision-shared
spec:
  # Edit: a class that many nodes can write at once, such as NFS or Lustre, and that user 1000 may write to.
  storageClassName: shared
  accessModes: [ReadWriteMany]
  resources:
    requests:
      # Three checkpoints of an 8B model with AdamW's state while one is written, its weights, and the buffer.
      storage: 1Ti
