# What differs between roles. The patches in ../kustomization.yaml add the rest, by `part`.
# A role gets one replica for each `threshold` steps that are waiting or running. Every process
# reports the whole mesh's depth, hence `max`.
apiVersion: apps/v1
kind: Deployment
metadata: {name: orchestrator, labels: {part: orchestrator}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [orchestrator]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: orchestrator}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="orchestrator"})
        threshold: "100"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: executor, labels: {part: executor}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, executor, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: executor}
spec:
  maxReplicaCount: 10
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="executor"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: indexer, labels: {part: indexer}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, indexer, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: indexer}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="indexer"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: environment, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, environment, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: environment}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="environment"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: translator, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, translator, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: translator}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="translator"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: researcher, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, researcher, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: researcher}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="researcher"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: planner, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, planner, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: planner}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="planner"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coder, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, coder, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: coder}
spec:
  maxReplicaCount: 20
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="coder"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: backend-architect, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, backend-architect, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: backend-architect}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="backend-architect"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: frontend-specialist, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, frontend-specialist, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: frontend-specialist}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="frontend-specialist"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: devops-engineer, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, devops-engineer, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: devops-engineer}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="devops-engineer"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tester, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, tester, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: tester}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="tester"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: debugger, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, debugger, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: debugger}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="debugger"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: verifier, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, verifier, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: verifier}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="verifier"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reviewer, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, reviewer, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: reviewer}
spec:
  maxReplicaCount: 10
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role="reviewer"})
        threshold: "8"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: team, labels: {part: agent}}
spec:
  template:
    spec:
      containers:
        - name: patchmesh
          args: [worker, pm, tech-lead, doc-sync, engineer, qa, retrospective, --slots=8]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: team}
spec:
  maxReplicaCount: 4
  triggers:
    - metadata:
        query: max(patchmesh_queue_depth{role=~"pm|tech-lead|doc-sync|engineer|qa|retrospective"})
        threshold: "8"
