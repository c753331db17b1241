//! The tracker's own records, in memory: sessions, and each tenant's issues.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use axum::http::{HeaderMap, header::COOKIE};
use modhost::User;
use parking_lot::Mutex;
use tracker_points::Issue;

#[derive(Clone)]
pub struct Member {
    pub tenant: String,
    pub user: User,
}

#[derive(Clone, Default)]
pub struct Tracker(Arc<Mutex<Records>>);

#[derive(Default)]
struct Records {
    sessions: HashMap<String, Member>,
    issues: HashMap<String, BTreeMap<u64, Issue>>,
}

impl Tracker {
    /// Returns the cookie. A real application asks for a password first.
    pub fn sign_in(&self, tenant: String, name: &str) -> Result<String, getrandom::Error> {
        let cookie = format!("session={:x}{:x}", getrandom::u64()?, getrandom::u64()?);
        let user = User::new(format!("{tenant}/{name}")).claim("tenant", tenant.clone());
        self.0.lock().sessions.insert(cookie.clone(), Member { tenant, user });
        Ok(cookie)
    }

    pub fn member(&self, headers: &HeaderMap) -> Option<Member> {
        let records = self.0.lock();
        headers
            .get(COOKIE)?
            .to_str()
            .ok()?
            .split("; ")
            .find_map(|cookie| records.sessions.get(cookie).cloned())
    }

    pub fn save(&self, tenant: &str, issue: Issue) {
        self.0.lock().issues.entry(tenant.into()).or_default().insert(issue.id, issue);
    }

    pub fn issue(&self, tenant: &str, id: u64) -> Option<Issue> {
        self.0.lock().issues.get(tenant)?.get(&id).cloned()
    }

    pub fn issues(&self, tenant: &str) -> Vec<Issue> {
        self.0.lock().issues.get(tenant).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }
}

/// Mods keep notes under it after the tracker has restarted, so it must not come again. JavaScript holds it exactly.
pub fn new_id() -> Result<u64, getrandom::Error> {
    Ok(getrandom::u64()? >> 16)
}
