# Needs the Secrets `covey` and `covey-api`, and KEDA and Prometheus for scaling.yaml. See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: covey
resources: [api.yaml, worker.yaml, scaling.yaml]
images:
  - name: covey-project
    newName: registry.example.com/my-agents # Your image: Covey's, with your covey.toml and tools.
    newTag: "1"
patches:
  - path: pod.yaml
    target: { kind: Deployment }
