//! When a message becomes readable, as its properties say.

use std::time::Duration;

use holdfast_broker::{Attributes, Code, Result, Visibility, limits::DELAY_LADDER_SECONDS};

use super::wire::{
    properties::Properties,
    system::{TIMER_OUT, TRANSACTIONAL},
};
use crate::attributes::{
    self, DELAY_MS, DELAY_SECONDS, DELIVER_MS, FIRST_CHECK, LEVEL, PRODUCER_GROUP, START_MS,
};

pub(super) const LAST_LEVEL: u64 = DELAY_LADDER_SECONDS.len() as u64;

/// The delay of a level, counted from 1. A level past the last counts as the last.
pub(super) fn of_level(level: u64) -> Duration {
    let reached = DELAY_LADDER_SECONDS.iter().zip(1..=level).last();
    reached.map_or(Duration::ZERO, |(seconds, _)| Duration::from_secs(*seconds))
}

/// Who sent a message, as far as it bears on its properties.
pub(super) struct Sender<'a> {
    pub(super) producer_group: Option<&'a str>,
    pub(super) redeliveries: u32,
}

/// Removes all that it reads, and returns what took effect as attributes.
///
/// A consumer may send on a message with all that it was shown. As in RocketMQ its level then delays it again, and
/// a timer that has fired does not.
pub(super) fn take_visibility(
    properties: &mut Properties<'_>,
    sender: &Sender<'_>,
) -> Result<(Visibility, Attributes)> {
    let has_fired = properties.get(TIMER_OUT).is_some();
    let mut take = |name| {
        let number = properties.take(name).map(|text| text.parse::<i64>()).transpose();
        let number = number.map_err(|_| {
            Code::InvalidArgument.because(format_args!("the property {name} is not a number"))
        })?;
        Result::<_>::Ok(number.and_then(|number| Some((name, u64::try_from(number).ok()?))))
    };
    let first_check = take(FIRST_CHECK)?;
    let delays = [
        take(LEVEL)?.filter(|(_, level)| *level > 0).map(|(name, it)| (name, it.min(LAST_LEVEL))),
        take(DELAY_SECONDS)?.filter(|_| !has_fired),
        take(DELAY_MS)?.filter(|_| !has_fired),
        take(DELIVER_MS)?,
        take(START_MS)?,
    ];
    let delay = delays.into_iter().flatten().next();
    let mut kept = Attributes::default();
    let mut keep = |name: &str, value: &dyn ToString| kept.set(name, &value.to_string());
    let visibility = match (half_of(properties, sender), delay) {
        // What has failed comes back with the marks of its transaction, which is over.
        (Some(_), Some(_)) if sender.redeliveries == 0 && !has_fired => {
            return Err(Code::InvalidArgument.because("a transactional message cannot be delayed"));
        }
        (Some(producer_group), delay) if delay.is_none() || sender.redeliveries == 0 => {
            keep(attributes::TRANSACTIONAL, &true);
            keep(PRODUCER_GROUP, &producer_group);
            first_check.inspect(|(name, seconds)| keep(name, seconds));
            let first_check = first_check.map(|(_, seconds)| Duration::from_secs(seconds));
            Visibility::OnCommit { producer_group, first_check }
        }
        (_, Some((name, number))) => {
            keep(name, &number);
            match name {
                LEVEL => Visibility::After(of_level(number)),
                DELAY_SECONDS => Visibility::After(Duration::from_secs(number)),
                DELAY_MS => Visibility::After(Duration::from_millis(number)),
                _ => {
                    keep(attributes::DUE_MS, &number);
                    Visibility::At(number)
                }
            }
        }
        (_, None) => Visibility::Now,
    };
    Ok((visibility, kept))
}

/// The producer group, if this begins a transaction. A client names its own then. Any other is left over from a
/// message that was consumed, and nobody would commit this one.
fn half_of(properties: &mut Properties<'_>, sender: &Sender<'_>) -> Option<String> {
    let is_marked = properties.take(TRANSACTIONAL)?.eq_ignore_ascii_case("true");
    let group = properties.take(PRODUCER_GROUP).unwrap_or_default();
    let was_consumed = properties.get("__transactionId__").is_some();
    (is_marked && (!was_consumed || sender.producer_group == Some(group))).then(|| group.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remoting::wire::properties::decode;

    fn take(sent: &str, redeliveries: u32) -> Result<(Visibility, Attributes), Code> {
        let text = sent.replace('=', "\x01").replace(' ', "\x02");
        let mut properties = decode(&text);
        let sender = Sender { producer_group: Some("g"), redeliveries };
        let taken = take_visibility(&mut properties, &sender).map_err(|error| error.code)?;
        // These two only tell that the message was consumed before.
        let names = sent.split(' ').filter_map(|pair| Some(pair.split_once('=')?.0));
        for name in names.filter(|name| ![TIMER_OUT, "__transactionId__"].contains(name)) {
            assert_eq!(properties.get(name), None, "{sent} left {name}");
        }
        Ok(taken)
    }

    #[test]
    fn what_each_property_means() {
        let after = |ms| Ok(Visibility::After(Duration::from_millis(ms)));
        let half = Ok(Visibility::OnCommit { producer_group: "g".into(), first_check: None });
        for (sent, redeliveries, want) in [
            ("DELAY=0", 0, Ok(Visibility::Now)),
            ("DELAY=-1", 0, Ok(Visibility::Now)),
            ("DELAY=1", 0, after(1000)),
            ("DELAY=99", 0, after(7_200_000)),
            ("DELAY=2 TIMER_DELAY_SEC=9", 0, after(5000)),
            ("DELAY=0 TIMER_DELAY_MS=9", 0, after(9)),
            ("TIMER_DELAY_MS=9 TIMER_OUT_MS=1", 0, Ok(Visibility::Now)),
            ("TIMER_DELIVER_MS=9", 0, Ok(Visibility::At(9))),
            ("__STARTDELIVERTIME=9", 0, Ok(Visibility::At(9))),
            ("TIMER_DELIVER_MS=8 __STARTDELIVERTIME=9", 0, Ok(Visibility::At(8))),
            ("TRAN_MSG=True PGROUP=g DELAY=0", 0, half.clone()),
            ("TRAN_MSG=true PGROUP=g __transactionId__=i", 0, half.clone()),
            ("TRAN_MSG=true PGROUP=g TIMER_DELIVER_MS=1 TIMER_OUT_MS=1", 0, half),
            ("TRAN_MSG=true PGROUP=another __transactionId__=i", 0, Ok(Visibility::Now)),
            ("TRAN_MSG=true PGROUP=g DELAY=1", 1, after(1000)),
            ("TRAN_MSG=true DELAY=1", 0, Err(Code::InvalidArgument)),
            ("TRAN_MSG=false", 0, Ok(Visibility::Now)),
            ("DELAY=soon", 0, Err(Code::InvalidArgument)),
        ] {
            assert_eq!(take(sent, redeliveries).map(|(it, _)| it), want, "{sent}");
        }
    }

    #[test]
    fn only_the_delay_that_took_effect_is_kept() {
        let (_, kept) = take("DELAY=99 TIMER_DELAY_SEC=9", 0).unwrap();
        assert_eq!(kept, [("DELAY", "18")].into_iter().collect());
    }
}
