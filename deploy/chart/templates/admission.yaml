{{- $settings := include "muster.settings" . | fromYaml -}}
{{- $prefix := printf "etcd.%s.cattle.io" $settings.program -}}
{{- /* These remove the member by themselves, whatever muster is told to keep. */ -}}
{{- $removes := has .Values.profile (list "k3s" "rke2") -}}
{{- $policies := dict "none" list "warn" (list "Warn") "deny" (list "Deny") -}}
{{- range $action := get $policies .Values.admission }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-{{ lower $action }}
spec:
  failurePolicy: {{ eq $action "Deny" | ternary "Fail" "Ignore" }}
  matchConstraints:
    # These are the API's defaults. Argo CD would take them for a difference if the API had to add them.
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [nodes], scope: "*"}
  matchConditions:
    - name: has-a-member
      expression: >-
        'etcd-muster.dev/member' in oldObject.metadata.?finalizers.orValue([]) ||
        '{{ $prefix }}/node-name' in oldObject.metadata.?annotations.orValue({})
    {{- if not $removes }}
    - name: does-not-keep-it
      expression: >-
        [oldObject.metadata.?annotations[?'etcd-muster.dev/keep-member'].orValue('no'),
        oldObject.metadata.?labels[?'etcd-muster.dev/keep-member'].orValue('no')].all(
        value, value.trim().lowerAscii() in ['false', 'no', 'off', '0'])
    {{- end }}
  validations:
    # The API begins even a warning with "Validation failed", so a deletion by the runbook must pass.
    - expression: >-
        has(oldObject.metadata.deletionTimestamp) ||
        {{- /* An annotation that nothing obeys has asked for nothing. */}}
        {{- if or $removes $settings.policy.removeAnnotation }}
        oldObject.metadata.?annotations[?'{{ $prefix }}/remove'].orValue('').trim().lowerAscii() == 'true' ||
        {{- end }}
        !oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
      reason: Forbidden
      messageExpression: >-
        {{- if eq $action "Warn" }}
        'This is only a warning. Node ' + oldObject.metadata.name + ' is Ready and has an etcd member, and this asks ' +
        'for its removal. To follow that: kubectl muster status'
        {{- else if $removes }}
        'Node ' + oldObject.metadata.name + ' is Ready and has an etcd member. First run: kubectl muster check ' +
        oldObject.metadata.name + ' && kubectl annotate node ' + oldObject.metadata.name + ' {{ $prefix }}/remove=true'
        {{- else }}
        'Node ' + oldObject.metadata.name + ' is Ready and has an etcd member. First run: kubectl muster remove ' +
        oldObject.metadata.name + ', or to keep the member: kubectl annotate node ' + oldObject.metadata.name +
        ' etcd-muster.dev/keep-member=true'
        {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-{{ lower $action }}
spec:
  policyName: muster-{{ lower $action }}
  validationActions: [{{ $action }}]
{{- end }}
