//! Faults of the links between nodes.

use std::time::Duration;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::timeout;

use super::aim::drops;
use super::{Evidence, Meanwhile, Nemesis, counted};
use crate::schedule::{Dice, Shape};
use crate::testbed::delay::DelayLine;
use crate::testbed::firewall::{Drop, Rules};

impl Nemesis<'_> {
    pub(super) async fn partition(
        &self,
        shape: Shape,
        cuts: &[Drop],
        dice: &mut Dice,
        mut meanwhile: Meanwhile<'_>,
    ) -> Evidence {
        let mut rules = Some(Rules::install(self.testbed, "partition", cuts)?);
        let mut dropped = 0;
        loop {
            // Around the election timeout, so that some elections are cut short.
            let turn = if shape == Shape::Flapping {
                dice.random_range(150..900)
            } else {
                u32::MAX.into()
            };
            let over = timeout(Duration::from_millis(turn), &mut meanwhile).await.ok();
            match rules.take() {
                Some(rules) => dropped += rules.remove(self.testbed)?,
                None if over.is_none() => {
                    rules = Some(Rules::install(self.testbed, "partition", cuts)?)
                }
                None => {}
            }
            if let Some(result) = over {
                return result.map(|()| counted(dropped, "packets dropped"));
            }
        }
    }

    pub(super) async fn lose_packets(&self, dice: &mut Dice, meanwhile: Meanwhile<'_>) -> Evidence {
        let percent = dice.random_range(2..=40);
        let rules =
            Rules::install(self.testbed, "loss", &drops(&self.nodes, &self.nodes, percent))?;
        meanwhile.await?;
        Ok(counted(rules.remove(self.testbed)?, &format!("packets dropped, {percent}% of all")))
    }

    pub(super) async fn delay_packets(
        &self,
        dice: &mut Dice,
        meanwhile: Meanwhile<'_>,
    ) -> Evidence {
        let longest =
            Duration::from_millis(*[10, 40, 120, 400].choose(dice).expect("there are some"));
        let line = DelayLine::open(&self.nodes, longest / 2..longest, Dice::from_rng(dice))?;
        meanwhile.await?;
        Ok(counted(line.close()?, &format!("packets delayed by up to {longest:?}")))
    }
}
