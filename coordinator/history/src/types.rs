//! The built-in types: where kube-apiserver stores each, and what kubectl calls it.

/// A type's folder is the part of its keys between `/registry/` and the namespace or the name.
pub struct BuiltIn {
    pub folder: &'static str,
    pub plural: &'static str,
    pub group: &'static str,
    pub singular: &'static str,
    pub short: &'static str,
}

pub const API_SERVICES: &str = "apiregistration.k8s.io/apiservices";
pub const CLAIMS: &str = "persistentvolumeclaims";
pub const DEFINITIONS: &str = "apiextensions.k8s.io/customresourcedefinitions";
pub const ENDPOINTS: &str = "services/endpoints";
pub const EVENTS: &str = "events";
pub const JOBS: &str = "jobs";
pub const NAMESPACES: &str = "namespaces";
pub const NODES: &str = "minions";
pub const PODS: &str = "pods";
pub const SERVICES: &str = "services/specs";
pub const VOLUMES: &str = "persistentvolumes";

const ADMISSION: &str = "admissionregistration.k8s.io";
const FLOW_CONTROL: &str = "flowcontrol.apiserver.k8s.io";
const NETWORKING: &str = "networking.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";
const RESOURCE: &str = "resource.k8s.io";
const STORAGE: &str = "storage.k8s.io";

/// A type that is missing here is still found, by the name of its folder.
pub const BUILT_IN: &[BuiltIn] = &[
    named("apiservices", "apiregistration.k8s.io", "apiservice", "").stored_in(API_SERVICES),
    named("certificatesigningrequests", "certificates.k8s.io", "certificatesigningrequest", "csr"),
    named("clusterrolebindings", RBAC, "clusterrolebinding", ""),
    named("clusterroles", RBAC, "clusterrole", ""),
    named("configmaps", "", "configmap", "cm"),
    named("controllerrevisions", "apps", "controllerrevision", ""),
    named("cronjobs", "batch", "cronjob", "cj"),
    named("csidrivers", STORAGE, "csidriver", ""),
    named("csinodes", STORAGE, "csinode", ""),
    named("csistoragecapacities", STORAGE, "csistoragecapacity", ""),
    named("customresourcedefinitions", "apiextensions.k8s.io", "crd", "crds").stored_in(DEFINITIONS),
    named("daemonsets", "apps", "daemonset", "ds"),
    named("deployments", "apps", "deployment", "deploy"),
    named("deviceclasses", RESOURCE, "deviceclass", ""),
    named("endpoints", "", "endpoints", "ep").stored_in(ENDPOINTS),
    named("endpointslices", "discovery.k8s.io", "endpointslice", ""),
    named(EVENTS, "", "event", "ev"),
    named("flowschemas", FLOW_CONTROL, "flowschema", ""),
    named("horizontalpodautoscalers", "autoscaling", "horizontalpodautoscaler", "hpa"),
    named("ingressclasses", NETWORKING, "ingressclass", ""),
    named("ingresses", NETWORKING, "ingress", "ing").stored_in("ingress"),
    named("ipaddresses", NETWORKING, "ipaddress", "ip"),
    named(JOBS, "batch", "job", ""),
    named("leases", "coordination.k8s.io", "lease", ""),
    named("limitranges", "", "limitrange", "limits"),
    named("mutatingwebhookconfigurations", ADMISSION, "mutatingwebhookconfiguration", ""),
    named(NAMESPACES, "", "namespace", "ns"),
    named("networkpolicies", NETWORKING, "networkpolicy", "netpol"),
    named("nodes", "", "node", "no").stored_in(NODES),
    named(CLAIMS, "", "persistentvolumeclaim", "pvc"),
    named(VOLUMES, "", "persistentvolume", "pv"),
    named("poddisruptionbudgets", "policy", "poddisruptionbudget", "pdb"),
    named(PODS, "", "pod", "po"),
    named("podtemplates", "", "podtemplate", ""),
    named("priorityclasses", "scheduling.k8s.io", "priorityclass", "pc"),
    named("prioritylevelconfigurations", FLOW_CONTROL, "prioritylevelconfiguration", ""),
    named("replicasets", "apps", "replicaset", "rs"),
    named("replicationcontrollers", "", "replicationcontroller", "rc").stored_in("controllers"),
    named("resourceclaims", RESOURCE, "resourceclaim", ""),
    named("resourceclaimtemplates", RESOURCE, "resourceclaimtemplate", ""),
    named("resourcequotas", "", "resourcequota", "quota"),
    named("resourceslices", RESOURCE, "resourceslice", ""),
    named("rolebindings", RBAC, "rolebinding", ""),
    named("roles", RBAC, "role", ""),
    named("runtimeclasses", "node.k8s.io", "runtimeclass", ""),
    named("secrets", "", "secret", ""),
    named("serviceaccounts", "", "serviceaccount", "sa"),
    named("servicecidrs", NETWORKING, "servicecidr", ""),
    named("services", "", "service", "svc").stored_in(SERVICES),
    named("statefulsets", "apps", "statefulset", "sts"),
    named("storageclasses", STORAGE, "storageclass", "sc"),
    named("validatingadmissionpolicies", ADMISSION, "validatingadmissionpolicy", ""),
    named("validatingadmissionpolicybindings", ADMISSION, "validatingadmissionpolicybinding", ""),
    named("validatingwebhookconfigurations", ADMISSION, "validatingwebhookconfiguration", ""),
    named("volumeattachments", STORAGE, "volumeattachment", ""),
    named("volumeattributesclasses", STORAGE, "volumeattributesclass", "vac"),
];

const fn named(plural: &'static str, group: &'static str, singular: &'static str, short: &'static str) -> BuiltIn {
    BuiltIn { folder: plural, plural, group, singular, short }
}

impl BuiltIn {
    const fn stored_in(self, folder: &'static str) -> Self {
        Self { folder, ..self }
    }

    pub fn of(folder: &str) -> Option<&'static Self> {
        BUILT_IN.iter().find(|known| known.folder == folder)
    }
}

/// A type's plural and its group. A custom resource's folder is `GROUP/PLURAL`.
pub fn plural_and_group(folder: &str) -> (&str, &str) {
    match (BuiltIn::of(folder), folder.split_once('/')) {
        (Some(known), _) => (known.plural, known.group),
        (None, Some((group, plural))) => (plural, group),
        (None, None) => (folder, ""),
    }
}

/// As `kubectl api-resources -o name` gives it, such as `deployments.apps`.
pub fn full_name(folder: &str) -> String {
    match plural_and_group(folder) {
        (plural, "") => plural.to_owned(),
        (plural, group) => format!("{plural}.{group}"),
    }
}

pub fn is_custom(folder: &str) -> bool {
    folder.contains('/') && BuiltIn::of(folder).is_none()
}

/// These are written all the time, and are worth nothing a few minutes later.
pub fn is_chatter(folder: &str) -> bool {
    matches!(folder, EVENTS | "leases")
}

/// Whether a controller makes such an object again as soon as its owner is back.
pub fn is_remade(folder: &str, has_controller: bool) -> bool {
    has_controller && matches!(folder, PODS | "endpointslices")
}
