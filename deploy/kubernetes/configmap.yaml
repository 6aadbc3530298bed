apiVersion: v1
kind: ConfigMap
metadata:
  name: perpro
data:
  # The image sets listen, admin_listen and state_dir.
  perpro.toml: |
    public_url = "https://mcp.example.com"   # your ingress ends TLS
    store = { file = "/run/secrets/perpro/store" }
    master_key = { file = "/run/secrets/perpro/master_key" }
    drain = "10s"
    evidence.stdout = true

    [issuers.corp]
    url = "https://login.example.com/"

    [upstreams.tracker]
    url = "https://tracker.internal/mcp"
    credential.from = "assertion"

    [[rules]]
    name = "engineers"
    effect = "allow"
    groups = ["corp:eng"]
    tools = ["tracker__*"]
