//! Finding the cluster that a recovery replaced, and putting a fence on it or taking one off.
//!
//! All that is remembered of a fence is in that cluster, as two roles with no rights. Every call can be repeated, and
//! only the last one changes who is let in, so a coordinator that dies halfway leaves nothing half done.

use std::{collections::BTreeSet, time::Duration};

use etcd_client::{ConnectOptions, UserAddOptions};
use futures::future::join_all;
use muster_common::{
    address::Endpoint,
    lineage::{FenceAccess, Lineage},
    names::{ClusterId, MemberId},
    tls,
};
use muster_plan::{Access, OldCluster};

use crate::{
    client::{Client, Error, call, header},
    page,
};

const STEP: Duration = Duration::from_secs(2);
/// The role that marks a fence. muster creates it only in an etcd with no users, so all users there are muster's.
const FENCED: &str = "muster-fenced";
/// The role that records that a person removed the fence, so that muster does not put it back unasked.
const UNFENCED: &str = "muster-unfenced";
/// etcd's own name for the user and the role that may do anything.
const ROOT: &str = "root";
/// The common names in kubeadm's certificates. Every host has the first, and `rejoin` uses it there.
const KUBEADM_HOSTS: &str = "kube-etcd-healthcheck-client";
const KUBEADM_API_SERVERS: &str = "kube-apiserver-etcd-client";

/// One member of a cluster that has quorum, with the most rights that muster can get there.
pub struct Admin {
    pub access: Access,
    pub cluster: ClusterId,
    pub revision: i64,
    member: MemberId,
    client: Client,
    /// A client for the same member that uses only its certificate, and has not logged in.
    plain: Client,
    own_user: Option<String>,
}

/// Finds a cluster that the lineage replaces. Returns `None` unless one has quorum at these endpoints.
pub async fn find(lineage: &Lineage, endpoints: &[Endpoint], credentials: &Option<tls::Source>) -> Option<OldCluster> {
    let ask = async |endpoint: &Endpoint| {
        let admin = Admin::connect(endpoint, credentials.clone(), Some(&lineage.fence)).await.ok()?;
        lineage.replaces(admin.cluster, admin.member).then_some(())?;
        let uptime = if admin.access == Access::Fenced { None } else { page::uptime(&admin.plain).await };
        let voters = admin.client.members(STEP).await.ok()?.values().filter(|member| !member.learner).count();
        Some((endpoint.clone(), admin, uptime, voters))
    };
    let found: Vec<_> = join_all(endpoints.iter().map(ask)).await.into_iter().flatten().collect();
    // After several recoveries there can be several old clusters. One that is not fenced matters more.
    let (_, first, _, voters) = found.iter().min_by_key(|(_, admin, ..)| admin.access == Access::Fenced)?;
    let its_own = found.iter().filter(|(_, admin, ..)| admin.cluster == first.cluster);
    Some(OldCluster {
        id: first.cluster,
        members: its_own.map(|(endpoint, _, uptime, _)| (endpoint.clone(), *uptime)).collect(),
        voters: *voters,
        revision: first.revision,
        access: first.access,
    })
}

impl Admin {
    /// Fails if that member has no quorum.
    pub async fn connect(
        endpoint: &Endpoint,
        credentials: Option<tls::Source>,
        keys: Option<&FenceAccess>,
    ) -> Result<Self, Error> {
        let own_user = credentials.as_ref().and_then(|source| source.borrow().certificate.clone()?.common_name);
        let plain = Client::new(endpoint, credentials).await?;
        let is_auth_on = is_auth_on(&plain).await?;
        let (mut client, mut listed) = (plain.clone(), roles(&plain).await);
        if let (Err(Error::Denied(_)), Some(keys)) = (&listed, keys)
            && let Ok(root) = log_in(&plain, ROOT, &keys.password).await
        {
            (listed, client) = (roles(&root).await, root);
        }
        let roles = if matches!(listed, Err(Error::Denied(_))) { Vec::new() } else { listed? };
        let has = |role: &str| roles.iter().any(|listed| listed == role);
        let access = match is_auth_on {
            true if has(FENCED) => Access::Fenced,
            true => Access::OwnUsers,
            false if !has(FENCED) && !users(&client).await?.is_empty() => Access::OwnUsers,
            false if has(UNFENCED) => Access::Unfenced,
            false => Access::Open,
        };
        let status = client.status(STEP).await?;
        let header = header(&status)?;
        let (cluster, member) = (ClusterId(header.cluster_id()), MemberId(header.member_id()));
        Ok(Self { access, cluster, member, revision: header.revision(), client, plain, own_user })
    }

    pub async fn fence(&self, keys: &FenceAccess) -> Result<(), Error> {
        match self.access {
            Access::Fenced => return Ok(()),
            Access::OwnUsers => return Err(own_users()),
            Access::Open | Access::Unfenced => {}
        }
        let mut auth = self.client.grpc.auth_client();
        ensure("role_add", auth.role_add(FENCED)).await?;
        ensure("role_add", auth.role_add(ROOT)).await?;
        ensure("user_add", auth.user_add(ROOT, &keys.password, None)).await?;
        ensure("user_grant_role", auth.user_grant_role(ROOT, ROOT)).await?;
        // Never let kube-apiserver's user in. If muster shares that certificate, it has to use the password.
        let is_api_server =
            |user: &&str| *user == KUBEADM_API_SERVERS || Some(*user) == keys.api_server_user.as_deref();
        let let_in = [self.own_user.as_deref(), keys.host_user.as_deref(), Some(KUBEADM_HOSTS)];
        for user in let_in.into_iter().flatten().filter(|user| !is_api_server(user)).collect::<BTreeSet<&str>>() {
            ensure("user_add", auth.user_add(user, "", Some(UserAddOptions::new().with_no_pwd()))).await?;
            ensure("user_grant_role", auth.user_grant_role(user, ROOT)).await?;
        }
        ensure("role_delete", auth.role_delete(UNFENCED)).await?;
        ensure("auth_enable", auth.auth_enable()).await
    }

    pub async fn unfence(&self) -> Result<(), Error> {
        if self.access == Access::OwnUsers {
            return Err(own_users());
        }
        ensure("role_add", self.client.grpc.auth_client().role_add(UNFENCED)).await?;
        self.remove_users().await
    }

    /// Deletes the fence's users and roles from a new cluster that was recovered from a fenced or unfenced one.
    pub async fn forget_fence(&self) -> Result<(), Error> {
        if self.access == Access::OwnUsers {
            return Ok(());
        }
        self.remove_users().await?;
        ensure("role_delete", self.plain.grpc.auth_client().role_delete(UNFENCED)).await
    }

    async fn remove_users(&self) -> Result<(), Error> {
        if !roles(&self.client).await?.iter().any(|role| role == FENCED) {
            return Ok(());
        }
        ensure("auth_disable", self.client.grpc.auth_client().auth_disable()).await?;
        let mut auth = self.plain.grpc.auth_client();
        for user in users(&self.plain).await? {
            ensure("user_delete", auth.user_delete(user)).await?;
        }
        ensure("role_delete", auth.role_delete(ROOT)).await?;
        ensure("role_delete", auth.role_delete(FENCED)).await
    }
}

/// Whether that member is known to be fenced. Where authentication is off, this adds nothing to its log.
pub(crate) async fn is_on(client: &Client) -> bool {
    is_auth_on(client).await.unwrap_or(false)
        && roles(client).await.is_ok_and(|roles| roles.iter().any(|role| role == FENCED))
}

/// Whether authentication is on. etcd 3.4 has no call for that, so try to log in as a user that does not exist.
async fn is_auth_on(client: &Client) -> Result<bool, Error> {
    match log_in(client, FENCED, "-").await {
        Err(Error::AuthIsOff(_)) => Ok(false),
        Ok(_) | Err(Error::WrongPassword(_)) => Ok(true),
        Err(error) => Err(error),
    }
}

fn own_users() -> Error {
    Error::Refused("it has etcd users that muster did not make, or does not let this certificate see them".to_owned())
}

async fn log_in(plain: &Client, user: &str, password: &str) -> Result<Client, Error> {
    let (mut client, options) = (plain.clone(), ConnectOptions::new().with_user(user, password));
    let login = etcd_client::Client::from_channel(etcd_client::Channel::Tonic(client.channel.clone()), Some(options));
    client.grpc = call("authenticate", STEP, login).await?;
    Ok(client)
}

/// Lists the roles. The call goes through raft, so it also proves quorum.
async fn roles(client: &Client) -> Result<Vec<String>, Error> {
    Ok(call("role_list", STEP, client.grpc.auth_client().role_list()).await?.roles().to_vec())
}

async fn users(client: &Client) -> Result<Vec<String>, Error> {
    Ok(call("user_list", STEP, client.grpc.auth_client().user_list()).await?.users().to_vec())
}

async fn ensure<T>(
    name: &'static str,
    change: impl Future<Output = Result<T, etcd_client::Error>>,
) -> Result<(), Error> {
    match call(name, STEP, change).await {
        Err(Error::AlreadySo(_)) => Ok(()),
        result => result.map(drop),
    }
}
