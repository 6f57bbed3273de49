# Four hosts of eight GPUs, on the daemons of kubernetes-daemons.yaml. Replace the
# image and the program. Then:
#
#   muster credential issue alice
#   kubectl create secret generic muster-user --from-file credential.pem=alice.pem
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      containers:
        - name: train
          image: muster
          command:
            - muster
            - run
            - --coordinator=muster-0.muster:29450,muster-1.muster:29450
            - --job=train
            - --nnodes=4
            - --node-rank=$(NODE_RANK)
            - --nproc-per-node=8
            - --max-restarts=3
            - train.py
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: MUSTER_CREDENTIAL
              value: /secrets/muster/credential.pem
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - name: credential
              mountPath: /secrets/muster
              readOnly: true
      volumes:
        - name: credential
          secret:
            secretName: muster-user
