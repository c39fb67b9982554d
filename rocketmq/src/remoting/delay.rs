//! When a message becomes readable, as its properties say.

use std::time::Duration;

use holdfast_broker::{Code, Result, Visibility, limits::DELAY_LADDER_SECONDS};

use super::wire::properties::{PRODUCER_GROUP, Properties, TRANSACTIONAL};

/// The delay of a level, counted from 1. A level past the last counts as the last.
pub(super) fn of_level(level: u64) -> Duration {
    let reached = DELAY_LADDER_SECONDS.iter().zip(1..=level).last();
    reached.map_or(Duration::ZERO, |(seconds, _)| Duration::from_secs(*seconds))
}

/// Removes all that it reads, so that a consumer that sends the message on does not delay it again.
pub(super) fn take_visibility(properties: &mut Properties) -> Result<Visibility> {
    let mut take = |name| {
        let number = properties.remove(name).map(|text| text.parse::<i64>()).transpose();
        let number = number.map_err(|_| {
            Code::InvalidArgument.because(format_args!("the property {name} is not a number"))
        })?;
        Result::<_>::Ok(number.and_then(|number| u64::try_from(number).ok()))
    };
    let first_check = take("CHECK_IMMUNITY_TIME_IN_SECONDS")?.map(Duration::from_secs);
    let delays = [
        take("DELAY")?.filter(|level| *level > 0).map(of_level).map(Visibility::After),
        take("TIMER_DELAY_SEC")?.map(Duration::from_secs).map(Visibility::After),
        take("TIMER_DELAY_MS")?.map(Duration::from_millis).map(Visibility::After),
        take("TIMER_DELIVER_MS")?.map(Visibility::At),
        // Apache's broker ignores this one, but hosted ones take it, and whoever sets it means a delay.
        take("__STARTDELIVERTIME")?.map(Visibility::At),
    ];
    let delay = delays.into_iter().flatten().next();
    if !properties.remove(TRANSACTIONAL).is_some_and(|half| half.eq_ignore_ascii_case("true")) {
        return Ok(delay.unwrap_or_default());
    }
    if delay.is_some() {
        return Err(Code::InvalidArgument.because("a transactional message cannot be delayed"));
    }
    let producer_group = properties.remove(PRODUCER_GROUP).unwrap_or_default();
    Ok(Visibility::OnCommit { producer_group, first_check })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remoting::wire::properties::decode;

    #[test]
    fn what_each_property_means() {
        let after = |ms| Ok(Visibility::After(Duration::from_millis(ms)));
        let half = Ok(Visibility::OnCommit { producer_group: "g".into(), first_check: None });
        for (sent, want) in [
            ("DELAY=0", Ok(Visibility::Now)),
            ("DELAY=-1", Ok(Visibility::Now)),
            ("DELAY=1", after(1000)),
            ("DELAY=99", after(7_200_000)),
            ("DELAY=2 TIMER_DELAY_SEC=9", after(5000)),
            ("DELAY=0 TIMER_DELAY_MS=9", after(9)),
            ("TIMER_DELIVER_MS=9", Ok(Visibility::At(9))),
            ("__STARTDELIVERTIME=9", Ok(Visibility::At(9))),
            ("TIMER_DELIVER_MS=8 __STARTDELIVERTIME=9", Ok(Visibility::At(8))),
            ("TRAN_MSG=True PGROUP=g DELAY=0", half),
            ("TRAN_MSG=true DELAY=1", Err(Code::InvalidArgument)),
            ("TRAN_MSG=false", Ok(Visibility::Now)),
            ("DELAY=soon", Err(Code::InvalidArgument)),
        ] {
            let mut properties = decode(&sent.replace('=', "\x01").replace(' ', "\x02"));
            assert_eq!(
                take_visibility(&mut properties).map_err(|error| error.code),
                want,
                "{sent}"
            );
            assert!(properties.is_empty(), "{sent} left {properties:?}");
        }
    }
}
