# Three hosts on one PostgreSQL. Push the image that config/Dockerfile builds, name it below, and make the Secret:
#   kubectl create secret generic modhost \
#     --from-literal=database-url=postgres://modhost:PASSWORD@postgres/modhost \
#     --from-literal=master-key="$(openssl rand -base64 32)" \
#     --from-literal=operator-token="mho_$(openssl rand -hex 24)"
apiVersion: v1
kind: Service
metadata:
  name: modhost
spec:
  selector:
    app.kubernetes.io/name: modhost
  ports:
    - name: http
      port: 7420
      targetPort: http
---
# Not a Deployment: a mod's data is in its host's root, so each pod keeps its name and its volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: modhost
spec:
  replicas: 3
  serviceName: modhost
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: modhost
  template:
    metadata:
      labels:
        app.kubernetes.io/name: modhost
    spec:
      automountServiceAccountToken: false
      # They would be variables named MODHOST_*.
      enableServiceLinks: false
      # Calls drain, and then mods deactivate.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 7420
        runAsGroup: 7420
        fsGroup: 7420
        # Otherwise every start would open the root's private files to the group.
        fsGroupChangePolicy: OnRootMismatch
        # Confining a mod needs no privilege: only the Landlock and seccomp calls, which this profile allows.
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: modhost
          image: modhost:0.2.0
          ports:
            - name: http
              containerPort: 7420
          env:
            # Below the volume's top, which belongs to root, so that the host can make it with mode 0700.
            - name: MODHOST_ROOT
              value: /var/lib/modhost/root
            - name: MODHOST_LISTEN
              value: 0.0.0.0:7420
            # The name that clients use, for links and for the check of `Origin`.
            - name: MODHOST_PUBLIC_URL
              value: http://modhost:7420
            - name: MODHOST_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # With IPv6, write http://[$(POD_IP)]:7420, and listen on "[::]:7420".
            - name: MODHOST_PEER_URL
              value: http://$(POD_IP):7420
            - name: MODHOST_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: modhost
                  key: database-url
            - name: MODHOST_MASTER_KEY
              valueFrom:
                secretKeyRef:
                  name: modhost
                  key: master-key
            - name: MODHOST_OPERATOR_TOKEN
              valueFrom:
                secretKeyRef:
                  name: modhost
                  key: operator-token
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # The Service goes on sending requests for a moment after a pod is told to stop.
            preStop:
              exec:
                command: ["sleep", "5"]
          # The mods run in this container too, so add what they take.
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: root
              mountPath: /var/lib/modhost
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: root
      spec:
        accessModes: ["ReadWriteOnce"]
        resources:
          requests:
            storage: 5Gi
