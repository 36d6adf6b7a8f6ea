canary:
  - deployment: web
    stableService: web
    trafficRouting: {istio: {virtualService: {name: web}}}
    dynamicStableScale: true
    drainSeconds: 1
    steps: [{setWeight: 25}, {pause: {}}, {setWeight: 50}, {pause: {}}, {setWeight: 75}, {pause: {}}]
