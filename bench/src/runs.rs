//! Takes one system through its workloads, each as often as the plan says.

use anyhow::Result;

use crate::{
    limits,
    results::{Figures, Results},
    scenarios,
    session::{COUNTED_RUN, RECEIVED_MESSAGES, SLACK, Session, unless_stuck},
    stock,
    workload::{Kind, Scenario, Workload},
};

/// A run that fails costs the rest of its workload. A cluster that does not start costs them all.
pub(crate) async fn all(mut session: Session<'_>, results: &Results) -> Result<()> {
    let (plan, system) = (session.plan, session.system);
    // Of the workloads that need no peer's client, only `mirror` runs inside the namespaces.
    let runs_here = |workload: Workload| {
        system.client().is_some() || plan.inside.is_some() == (workload == Workload::Mirror)
    };
    for &workload in plan.workloads.iter().filter(|it| it.applies_to(system) && runs_here(**it)) {
        let (runs, limit) = match workload.kind() {
            Kind::Load(_) => (plan.runs, plan.duration * 4),
            Kind::Sustained(_) => (plan.sustained_runs, plan.sustained * 4),
            Kind::Receive | Kind::ColdBacklog => (plan.runs, COUNTED_RUN),
            Kind::Fault(_) => (plan.faults, SLACK),
            Kind::Scenario(Scenario::Leases | Scenario::Shapes) => (1, COUNTED_RUN),
            Kind::Scenario(Scenario::Memory) => (plan.runs, COUNTED_RUN * 2),
            Kind::Scenario(Scenario::Flood) => (plan.runs, plan.duration * 8),
            Kind::Scenario(Scenario::StockClients) => {
                (plan.runs, stock::RUN * u32::try_from(plan.clients.len() * plan.mishaps.len())?)
            }
            Kind::Scenario(Scenario::Mirror) => (plan.runs, COUNTED_RUN + plan.duration * 40),
            Kind::Scenario(Scenario::Scaling(_)) => (plan.runs, COUNTED_RUN),
            Kind::Scenario(Scenario::Soak) => (1, plan.soak),
            Kind::Scenario(_) => (1, plan.duration * 6 + SLACK),
        };
        session.use_relays(workload == Workload::CutOff)?;
        for number in 0..runs {
            if system.is_limit() || matches!(workload.kind(), Kind::Scenario(_)) {
                session.clean_up()?;
            }
            session.prepare().await?;
            if let (Workload::Threads, Kind::Load(line), 0) = (workload, workload.kind(), number) {
                // Single sends take their own paths through client and broker, and compile slowly.
                let warmup = plan.jvm_warmup * 3;
                unless_stuck(warmup * 2, session.load(line, warmup)).await?;
            }
            let outcome = unless_stuck(limit, run(&mut session, workload, results)).await;
            let failed = outcome.is_err();
            results.append(system, Some(workload), outcome)?;
            if failed {
                session.clean_up()?;
                break;
            }
        }
    }
    Ok(())
}

async fn run(session: &mut Session<'_>, workload: Workload, results: &Results) -> Result<Figures> {
    match workload.kind() {
        _ if session.system.is_limit() => limits::run(session.system, &results.read()?, session),
        Kind::Load(line) => session.load(line, session.plan.duration).await,
        Kind::Sustained(line) => session.load(line, session.plan.sustained).await,
        Kind::Receive => session.receive_backlog(RECEIVED_MESSAGES).await,
        Kind::ColdBacklog => session.read_cold_backlog().await,
        Kind::Fault(fault) => session.fault(fault).await,
        Kind::Scenario(scenario) => scenarios::run(scenario, session).await,
    }
}
