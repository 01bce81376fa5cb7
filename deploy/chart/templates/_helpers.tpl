{{/* The profile and the preset, with the values laid over them. */}}
{{- define "muster.settings" -}}
{{- $profile := get (.Files.Get "files/profiles.yaml" | fromYaml) .Values.profile -}}
{{- /* Without these the recorder would be rendered with no schedule or no place, and backups would stop. */ -}}
{{- if not (and .Values.preset .Values.snapshots .Values.snapshots.schedule .Values.snapshots.keep .Values.snapshots.maxAge .Values.snapshots.hostPath .Values.snapshots.bucket) -}}
{{- fail "preset or one of the snapshots values is missing. If this is `helm upgrade --reuse-values`, use --reset-then-reuse-values, which takes this chart's defaults" -}}
{{- end -}}
{{- $chosen := get (.Files.Get "files/presets.yaml" | fromYaml) .Values.preset -}}
{{- range $section, $settings := $chosen -}}
{{- range $name, $value := get $.Values $section | default dict -}}
{{- /* Not `default`, which would take false and 0 for unset. */ -}}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $settings $name $value }}{{ end -}}
{{- end -}}
{{- end -}}
mode: {{ .Values.mode | default $profile.mode }}
program: {{ .Values.program | default $profile.program | quote }}
policy: {{ toJson $chosen.policy }}
replicas: {{ $chosen.coordinator.replicas }}
{{- /* A guard that no coordinator keeps in step would block drains, or pass them, for no reason. */}}
drainGuard: {{ and $chosen.drainGuard.enabled (eq (.Values.mode | default $profile.mode) "enforce") }}
snapshots: {{ toJson $chosen.snapshots }}
keyFolders: {{ $profile.keyFolders | default list | toJson }}
etcdDataDir: {{ $profile.etcdDataDir | default "" | quote }}
everyNode: {{ or .Values.agent.everyNode $profile.everyNode false }}
hostPaths: {{ concat $profile.hostPaths .Values.agent.hostPaths | default list | toJson }}
{{- if or .Values.etcd.secretName (and $profile.etcdSecret (not .Values.etcd.hostFiles)) }}
etcdSecret: {{ .Values.etcd.secretName | default $profile.etcdSecret | quote }}
{{- else }}
etcdFiles: {{ .Values.etcd.hostFiles | default $profile.etcdFiles | toJson }}
{{- end }}
{{- end }}

{{/* Takes a component's name. */}}
{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "muster.tag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* The tag, cut to what a label can hold. */}}
{{- define "muster.version" -}}
app.kubernetes.io/version: {{ include "muster.tag" . | regexFind "[[:alnum:]]([-._[:alnum:]]{0,61}[[:alnum:]])?" | quote }}
{{- end }}

{{- define "muster.pullSecrets" -}}
{{- with .Values.image.pullSecrets -}}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{ end -}}
{{- end }}

{{/* The part of a Pod's spec that every Pod of muster's own work shares. */}}
{{- define "muster.pod" -}}
{{ include "muster.pullSecrets" . -}}
# The node's resolver: muster must work when cluster DNS does not.
dnsPolicy: Default
{{- end }}

{{/* Takes the values, and the Pod's host paths if it has any: reading those needs root. */}}
{{- define "muster.podSecurity" -}}
securityContext:
  seccompProfile: {type: RuntimeDefault}
  {{- if .hostPaths }}
  runAsUser: 0
  runAsGroup: 0
  {{- with .values.seLinuxType }}
  seLinuxOptions: {type: {{ . | quote }}}
  {{- end }}
  {{- else }}
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  {{- end }}
{{- end }}

{{/* Takes whether the container reads host files of any owner. */}}
{{- define "muster.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]{{ if . }}, add: [DAC_OVERRIDE]{{ end }}}
{{- end }}

{{- define "muster.onServers" -}}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        {{- /* The API warns about the master label wherever it is selected. */}}
        {{- $master := ternary "master" "" (include "muster.settings" . | fromYaml).policy.masterLabel }}
        {{- range list "control-plane" $master "etcd" | compact }}
        - matchExpressions: [{key: node-role.kubernetes.io/{{ . }}, operator: Exists}]
        {{- end }}
{{- end }}

{{/* Where a coordinator may run. */}}
{{- define "muster.placement" -}}
{{- with .Values.coordinator.nodeSelector -}}
nodeSelector: {{ toJson . }}
{{- else -}}
{{ include "muster.onServers" . }}
{{- end }}
# Not `operator: Exists` alone, which would keep a Pod on a dead node for ever.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node-role.kubernetes.io/master, operator: Exists}
  - {key: node-role.kubernetes.io/etcd, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  {{- if (include "muster.settings" . | fromYaml).drainGuard }}
  # With every Node cordoned at once, an evicted replica must still find a place, or the drains wait for each other.
  - {key: node.kubernetes.io/unschedulable, operator: Exists}
  {{- end }}
  {{- range .Values.coordinator.tolerations }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
