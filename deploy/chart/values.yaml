# docs/guides/deploy-on-kubernetes.md has the whole story. The two images and the database are required.

replicas: 2

images:
  host: "" # Built from deploy/host.Containerfile.
  sandbox: "" # Built from deploy/sandbox.Containerfile, or any image. A template may name another.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets in this namespace. The host copies them into each project's.

database:
  url: "" # postgresql://USER:PASSWORD@HOST/DATABASE?sslmode=require
  existingSecret: "" # Or a Secret that has it as `url`.

identity:
  enabled: true

warmPool: # Of each replica.
  enabled: false
  size: 3
  projects: [default]

mode: pods # Or agent-sandbox.
namespacePrefix: "" # It comes before the project in a namespace's name. Default: the release's name and a hyphen.
accept: [] # Weaker modes, by name: unenforced-network.

# The rest of sandmoat.toml, as YAML, laid over what the chart writes. For example:
#   plugins: {harness: harness-opencode}
#   templates: {default: {memory: 4GiB, runtime_class: gvisor}}
#   models: {default: {api: anthropic, model: NAME, key: {env: MODEL_API_KEY}}}
config: {}

keys:
  # A Secret with admin.key, control.crt, control.key, interception.crt and interception.key. Without it the chart makes
  # one and keeps it, which needs `helm install` and not `helm template`.
  existingSecret: ""

tls:
  existingSecret: "" # Of type kubernetes.io/tls, for the API. Without it the chart makes one, in the same way.
  hosts: [] # More names or addresses for the certificate that the chart makes. A change makes a new CA too.

service:
  type: ClusterIP
  port: 443
  annotations: {}

# For the API alone. The servers speak only HTTPS, which some controllers must be told in an annotation.
ingress:
  enabled: false
  className: ""
  host: "" # The name that clients call.
  tlsSecret: "" # The certificate for that name. Without it, the controller shows its default one.
  annotations: {}

# Has the Prometheus operator scrape /metrics on each replica.
serviceMonitor:
  enabled: false
  keySecret: {name: "", key: key} # Holds a key from `sandmoat key create --role metrics`. Never give it the admin key.
  interval: "" # Default: that of Prometheus.
  labels: {} # Those by which your Prometheus selects its ServiceMonitors.
  tlsConfig: {} # Laid over the default, which trusts `ca.crt` in the API's Secret for the name RELEASE.NAMESPACE.svc.

serviceAccount:
  annotations: {} # Of the hosts' account. Sandboxes have another.

# Of each host's scratch volume. A drive's index can take about twice `index_text` of it for each project.
stateSize: 8Gi

# For the host's Pods, as in their spec. Secrets that `config` names come through `env`, `envFrom` or `volumes`. A server
# notices a new value only in a volume that is mounted without a subPath.
env: []
envFrom: []
volumes: []
volumeMounts: []
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 2Gi}
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {} # Any but app.kubernetes.io/name and app.kubernetes.io/instance.
priorityClassName: ""

# More containers for the host's Pods. One without a securityContext gets the host's, with its read-only root.
initContainers: [] # Each runs to its end before the sidecars start.
sidecars: [] # They start before the host, and stop after it.
