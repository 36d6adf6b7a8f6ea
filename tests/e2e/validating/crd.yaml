apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: pumps.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Pump, plural: pumps}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [size, mode]
              properties:
                size: {type: integer, minimum: 1, maximum: 9}
                mode: {type: string, enum: [Fast, Careful], default: Fast}
                ratio: {type: number}
                host: {type: string, pattern: '^[a-z]+$', maxLength: 8}
                port: {x-kubernetes-int-or-string: true}
                since: {type: string, format: date-time}
                running: {type: boolean}
                valves:
                  type: array
                  minItems: 1
                  items:
                    type: object
                    required: [name, owner]
                    properties:
                      name: {type: string}
                      owner: {type: string, nullable: true}
                limits: {type: object, additionalProperties: {type: integer}}
                open: {type: object, additionalProperties: true}
                bare: {type: object}
                any: {x-kubernetes-preserve-unknown-fields: true}
                extra:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    known: {type: object, properties: {name: {type: string}}}
                child: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
