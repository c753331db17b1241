//! The test host's storage. A transaction works on a copy, and commits only if the original has not changed since.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use modhost_protocol::{
    RawJson,
    messages::Key,
    services::{Page, ServiceError},
    sockets::Push,
    storage::{self, Item, List, Stored, UNCOMMITTED, Write, check_key},
};
use serde::de::DeserializeOwned;

/// The user whose key it is, if any, and the key.
pub(super) type RowKey = (Option<String>, String);

#[derive(Clone, Default)]
pub(super) struct Table {
    rows: BTreeMap<RowKey, Row>,
    /// That of the last commit.
    version: u64,
}

#[derive(Clone)]
struct Row {
    value: RawJson,
    version: u64,
    expires: Option<Instant>,
}

pub(super) struct Transaction {
    copy: Table,
    has_written: bool,
    /// The parameters of each `scheduler.set`.
    pub jobs: Vec<String>,
    /// Likewise, what it sends to clients.
    pub pushes: Vec<Push>,
}

impl Table {
    pub fn begin(&self) -> Transaction {
        Transaction { copy: self.clone(), has_written: false, jobs: Vec::new(), pushes: Vec::new() }
    }

    /// Returns false if the call has to run again.
    pub fn commit(&mut self, Transaction { copy, has_written, jobs, pushes }: &mut Transaction) -> bool {
        if !*has_written && jobs.is_empty() && pushes.is_empty() {
            return true;
        }
        if copy.version != self.version {
            return false;
        }
        self.version += 1;
        self.rows = std::mem::take(&mut copy.rows);
        self.rows
            .values_mut()
            .filter(|row| row.version == UNCOMMITTED)
            .for_each(|row| row.version = self.version);
        true
    }

    /// Serves a request that is part of no call's transaction.
    pub fn serve(&mut self, user: Option<&str>, method: &str, params: &str) -> Result<RawJson, ServiceError> {
        if method != storage::WRITE {
            return self.read(user, method, params);
        }
        self.write(user, parse(params)?, self.version + 1)?;
        self.version += 1;
        Ok(RawJson::null())
    }

    pub fn get(&self, user: Option<&str>, key: &str) -> Option<Stored> {
        let row = self.rows.get(&(user.map(Into::into), key.into())).filter(|row| row.is_live())?;
        Some(Stored { value: row.value.clone(), version: row.version })
    }

    fn write(&mut self, user: Option<&str>, write: Write, version: u64) -> Result<(), ServiceError> {
        write.check()?;
        write.changes.iter().try_for_each(|change| {
            change.check_version(self.get(user, &change.key).map(|stored| stored.version))
        })?;
        for change in write.changes.into_iter().filter(|change| change.is_write()) {
            let expires =
                change.ttl_ms.and_then(|ttl| Instant::now().checked_add(Duration::from_millis(ttl)));
            let key = (user.map(Into::into), change.key);
            match change.value {
                Some(value) => self.rows.insert(key, Row { value, version, expires }),
                None => self.rows.remove(&key),
            };
        }
        Ok(())
    }

    pub fn preload(&mut self, key: RowKey, value: RawJson) {
        self.version += 1;
        self.rows.insert(key, Row { value, version: self.version, expires: None });
    }

    fn read(&self, user: Option<&str>, method: &str, params: &str) -> Result<RawJson, ServiceError> {
        let result = if method == storage::GET {
            let Key { key } = parse(params)?;
            check_key(&key)?;
            RawJson::from_value(&self.get(user, &key))
        } else {
            RawJson::from_value(&self.list(user, &parse(params)?)?)
        };
        result.map_err(|why| ServiceError::new("failed", why.to_string()))
    }

    fn list(&self, user: Option<&str>, list: &List) -> Result<Page<Item>, ServiceError> {
        list.check()?;
        let (prefix, is_reverse) = (list.prefix.as_deref().unwrap_or_default(), list.reverse == Some(true));
        let follows_cursor = |key: &String| {
            list.cursor.as_ref().is_none_or(|cursor| if is_reverse { key < cursor } else { key > cursor })
        };
        let mut rows = Vec::from_iter(
            self.rows
                .iter()
                .filter_map(|((owner, key), row)| (owner.as_deref() == user).then_some((key, row)))
                .filter(|(key, row)| key.starts_with(prefix) && follows_cursor(key) && row.is_live()),
        );
        if is_reverse {
            rows.reverse();
        }
        let item = |(key, row): (&String, &Row)| Item {
            key: key.clone(),
            value: row.value.clone(),
            version: row.version,
        };
        Ok(Page::cut(rows.into_iter().take(list.size() + 1).map(item).collect(), list.size(), |last| {
            last.key.clone()
        }))
    }
}

impl Transaction {
    pub fn serve(&mut self, user: Option<&str>, method: &str, params: &str) -> Result<RawJson, ServiceError> {
        if method != storage::WRITE {
            return self.copy.read(user, method, params);
        }
        self.copy.write(user, parse(params)?, UNCOMMITTED)?;
        self.has_written = true;
        Ok(RawJson::null())
    }
}

impl Row {
    fn is_live(&self) -> bool {
        self.expires.is_none_or(|expires| expires > Instant::now())
    }
}

fn parse<T: DeserializeOwned>(params: &str) -> Result<T, ServiceError> {
    serde_json::from_str(params).map_err(|why| ServiceError::new("invalid_arguments", why.to_string()))
}
