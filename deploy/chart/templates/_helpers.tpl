{{- /*
Values are printed as JSON, which fits on one line.
After `helm upgrade --reuse-values` a value that the old chart lacked has no default, hence forms such as (.Values.proxy).noProxy.
*/ -}}

{{- /* Labels, from (list $ NAME MORE...). The name cannot be overridden, since selectors use it and nothing else. */ -}}
{{- define "ballast.labels" -}}
{{- $root := first . -}}
{{- $labels := dict
  "app.kubernetes.io/instance" $root.Release.Name
  "app.kubernetes.io/managed-by" $root.Release.Service
  "app.kubernetes.io/part-of" "ballast"
  "app.kubernetes.io/version" ($root.Chart.AppVersion | replace "+" "_")
  "helm.sh/chart" (print $root.Chart.Name "-" $root.Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_.") -}}
{{- range prepend (slice . 2) $root.Values.commonLabels -}}
{{- $labels = mergeOverwrite $labels (. | default dict) -}}
{{- end -}}
{{- set $labels "app.kubernetes.io/name" (index . 1) | toJson -}}
{{- end -}}

{{- define "ballast.image" -}}
{{- .Values.image | default (print (index .Chart.Annotations "ballast.dev/image-repository") ":" .Chart.AppVersion) | toJson -}}
{{- end -}}

{{- /* Lines of a pod's spec for its scheduling, pull secrets and user, from (list $ NAME VALUES). */ -}}
{{- define "ballast.pod" -}}
{{- $root := first . -}}
{{- $values := last . -}}
{{- $spec := pick $values "affinity" "nodeSelector" "priorityClassName" "tolerations" -}}
{{- range list "imagePullSecrets" "nodeSelector" "tolerations" -}}
{{- $_ := set $spec . (get $values . | default (get $root.Values .)) -}}
{{- end -}}
{{- $selector := dict "matchLabels" (dict "app.kubernetes.io/name" (index . 1)) -}}
{{- $constraints := list -}}
{{- range $values.topologySpreadConstraints -}}
{{- $constraints = append $constraints (set (deepCopy .) "labelSelector" (.labelSelector | default $selector)) -}}
{{- end -}}
{{- $_ := set $spec "topologySpreadConstraints" $constraints -}}
{{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- range $key, $value := $root.Values.podSecurityContext | default (dict "runAsUser" 65532 "runAsGroup" 65532) -}}
{{- $_ := set $security $key $value -}}
{{- end -}}
{{- $_ = set $spec "securityContext" $security -}}
{{- range $key, $value := $spec }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}

{{- /* Items of env for the proxy and the authorities, and then VARIABLES, from (list $ VARIABLES). The last of a name wins. */ -}}
{{- define "ballast.env" -}}
{{- $values := (first .).Values -}}
{{- $proxy := $values.proxy | default dict -}}
{{- $own := dict "HTTP_PROXY" $proxy.httpProxy "HTTPS_PROXY" $proxy.httpsProxy -}}
{{- if or $proxy.httpProxy $proxy.httpsProxy $proxy.noProxy -}}
{{- $direct := list "localhost" "127.0.0.1" ".svc" ".cluster.local" "$(KUBERNETES_SERVICE_HOST)" -}}
{{- $more := $proxy.noProxy | default list | join "," | nospace | splitList "," | compact -}}
{{- $_ := set $own "NO_PROXY" (concat $direct $more | join ",") -}}
{{- end -}}
{{- if include "ballast.caVolume" (first .) -}}
{{- /* The file alone would replace the image's authorities for rustls. With the folder, rustls, OpenSSL and Go trust both. */ -}}
{{- $_ := set $own "SSL_CERT_FILE" "/etc/ballast/ca/ca.crt" -}}
{{- $_ = set $own "SSL_CERT_DIR" "/etc/ssl/certs" -}}
{{- end -}}
{{- $all := list -}}
{{- range $name, $value := $own -}}
{{- if $value }}{{ $all = append $all (dict "name" $name "value" $value) }}{{ end -}}
{{- end -}}
{{- $all = concat $all (last . | default list) -}}
{{- $last := dict -}}
{{- range $index, $variable := $all }}{{ $_ := set $last $variable.name $index }}{{ end -}}
{{- range $index, $variable := $all }}
{{- if eq $index (get $last $variable.name) }}
- {{ toJson $variable }}
{{- end }}
{{- end }}
{{- end -}}

{{- /* The volume of caBundle, or nothing. */ -}}
{{- define "ballast.caVolume" -}}
{{- $bundle := .Values.caBundle | default dict -}}
{{- $items := list (dict "key" ($bundle.key | default "ca.crt") "path" "ca.crt") -}}
{{- if and $bundle.configMap $bundle.secretName -}}
{{- fail "set caBundle.configMap or caBundle.secretName, not both" -}}
{{- else if $bundle.configMap -}}
{{- dict "name" "ca-bundle" "configMap" (dict "name" $bundle.configMap "items" $items) | toJson -}}
{{- else if $bundle.secretName -}}
{{- dict "name" "ca-bundle" "secret" (dict "secretName" $bundle.secretName "items" $items) | toJson -}}
{{- end -}}
{{- end -}}

{{- /* Items of volumes for the authorities and extraVolumes, from (list $ VALUES). */ -}}
{{- define "ballast.volumes" -}}
{{- with include "ballast.caVolume" (first .) }}
- {{ . }}
{{- end }}
{{- range (last .).extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{- /* The same for volumeMounts. */ -}}
{{- define "ballast.volumeMounts" -}}
{{- if include "ballast.caVolume" (first .) }}
- {"name": "ca-bundle", "mountPath": "/etc/ballast/ca", "readOnly": true}
{{- end }}
{{- range (last .).extraVolumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end -}}
