//! Busy clients under storms of faults. The cluster must recover from each, and keep every promise throughout.

use std::time::Duration;

use anyhow::{Context, Result};
use holdfast_jepsen::Audit;
use tokio::{task::spawn_local, time::sleep};

use super::{
    check_backs::CheckBacks,
    dawdle,
    faults::Nemesis,
    filters::Filters,
    key_batches::KeyBatches,
    letters::Letters,
    mirror::Sites,
    operator::Operator,
    priorities,
    push_consumers::PushConsumers,
    spread::Spread,
    tenants::{self, Tenants},
};
use crate::{
    plan::{Cluster, Storms},
    trace,
    world::{Control, client_address},
};

/// Gives the first fault something to destroy.
const WARM_UP: Duration = Duration::from_secs(1);

pub(super) async fn run(control: &Control, cluster: &Cluster, plan: &Storms) -> Result<()> {
    let nodes = cluster.founders;
    let (addresses, history) = ((1..=nodes).map(client_address), trace::Lines::default());
    let user = plan.tenants.then(tenants::administrator);
    let mut audit =
        Audit::new(&control.host, addresses.collect(), user, &plan.workloads, plan.rate, history)?;
    audit.start(plan.spread).await.context("the cluster did not form")?;
    let client = audit.client().clone();
    let tenants =
        if plan.tenants { Some(Tenants::start(control, &client, nodes).await?) } else { None };
    let push_consumers =
        if plan.push_consumers { Some(PushConsumers::start(&client).await?) } else { None };
    let filters = if plan.filters { Some(Filters::start(&client).await?) } else { None };
    let check_backs = if plan.check_backs { Some(CheckBacks::start(&client).await?) } else { None };
    let key_batches = if plan.key_batches { Some(KeyBatches::start(&client).await?) } else { None };
    let letters = if plan.letters { Some(Letters::start(&client).await?) } else { None };
    let spread =
        if plan.spread > 1 { Some(Spread::start(&client, plan.spread).await?) } else { None };
    let sites = match plan.mirror {
        Some(site) => Some(Sites::start(control, (&client, site), cluster.nodes + 1, plan).await?),
        None => None,
    };
    if plan.priorities {
        spawn_local(priorities::keep_trying(client.clone()));
    }
    let operator = plan.operator.then(|| Operator::start(client.clone()));
    spawn_local(keep_comparing(control.clone()));
    spawn_local(keep_counting_heads(control.clone()));
    sleep(WARM_UP).await;

    let mut has_recovered = true;
    for &length in &plan.lengths {
        has_recovered =
            has_recovered && Nemesis::new(control, &audit, cluster).await.storm(plan, length).await;
    }
    if has_recovered {
        audit.finish().await?;
        if let Some(filters) = filters {
            filters.finish(&client).await?;
        }
        if let Some(check_backs) = check_backs {
            check_backs.finish(&client).await?;
        }
        if let Some(key_batches) = key_batches {
            key_batches.finish(&client).await?;
        }
        if let Some(letters) = letters {
            letters.finish(&client).await?;
        }
        if let Some(spread) = spread {
            spread.finish(&client).await?;
        }
        if let Some(push_consumers) = push_consumers {
            push_consumers.finish().await;
        }
        if let Some(operator) = operator {
            operator.finish().await;
        }
        if let Some(sites) = sites {
            sites.finish().await?;
        }
        if let Some(tenants) = tenants {
            tenants.finish().await?;
        }
    }
    trace::count("operations checked", audit.operations() as u64);
    audit.findings().into_iter().for_each(|(kind, explanation)| trace::fail(&kind, explanation));
    Ok(())
}

async fn keep_comparing(control: Control) {
    loop {
        dawdle(4000).await;
        control.world(|world| world.compare_states()).await;
    }
}

async fn keep_counting_heads(control: Control) {
    loop {
        dawdle(200).await;
        control.world(|world| world.count_heads()).await;
    }
}
