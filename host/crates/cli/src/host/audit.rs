//! `modhost audit`.

use modhost_engine::{
    audit::{AuditQuery, OK},
    operations::audit::{verbs as audit_verbs, verbs::AuditTrail},
};

use crate::{
    Outcome,
    args::AuditArgs,
    client::{Call, Client},
    terminal::{
        Cell, Table, output,
        output::{BAD, DIM, GOOD},
    },
};

pub async fn run(client: &Client<'_>, filter: AuditArgs) -> Outcome {
    let AuditArgs { agent, mod_id, action, subject, failed, since, before, limit } = filter;
    let query = AuditQuery { agent, mod_id, action, subject, failed, changes: false, since, before, limit };
    let call = Call::to(audit_verbs::READ, []).query(&query);
    client.show(call, print).await.map(drop)
}

fn print(AuditTrail { entries }: &AuditTrail) {
    if entries.is_empty() {
        return output::note("The audit trail holds nothing of the kind.");
    }
    let mut table = Table::with_header(&["TIME", "WHO", "ACTION", "WHAT", "OUTCOME", "MS"]);
    for entry in entries.iter().rev() {
        let (caller, concerned) =
            if entry.actor == "agent" { (entry.agent.as_ref(), None) } else { (None, entry.agent.as_ref()) };
        let what: Vec<_> =
            concerned.into_iter().chain(&entry.mod_id).chain(&entry.subject).map(String::as_str).collect();
        table.row([
            Cell::styled(output::local_time(entry.time), DIM),
            caller.map_or(entry.actor.clone(), |name| format!("agent {name}")).into(),
            (&entry.action).into(),
            what.join(" ").into(),
            Cell::styled(&entry.outcome, if entry.outcome == OK { GOOD } else { BAD }),
            format!("{:.1}", entry.duration_ms).into(),
        ]);
    }
    table.print("");
}
