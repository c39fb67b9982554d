//! The root's rows that tell which replicas a node holds. Whatever a shard has without its row is litter.

use holdfast_model::ShardId;

use crate::{
    engine::{Batch, Family, Rows},
    error::{Error, Result},
};

/// The first byte of the keys, which no name and no row of the register begins with.
const REPLICAS: u8 = 3;

fn key(shard: ShardId) -> Vec<u8> {
    [&[REPLICAS][..], &shard.0.to_be_bytes()].concat()
}

/// Each shard, with the id of its replica here.
pub(crate) fn read(root: &dyn Rows) -> Result<Vec<(ShardId, u64)>> {
    let rows = root.first(Family::Meta, (vec![REPLICAS]..vec![REPLICAS + 1]).into(), usize::MAX)?;
    let decode = |(key, value): (Vec<u8>, Vec<u8>)| {
        let malformed = |_| Error::Bug("the key of a replica does not decode".into());
        let shard = u16::from_be_bytes(key[1..].try_into().map_err(malformed)?);
        Ok((ShardId(shard), postcard::from_bytes(&value)?))
    };
    rows.into_iter().map(decode).collect()
}

pub(crate) fn enter(root: &mut dyn Batch, shard: ShardId, replica: u64) {
    let value = postcard::to_stdvec(&replica).expect("a number is plain data");
    root.put(Family::Meta, &key(shard), &value);
}

pub(crate) fn strike(root: &mut dyn Batch, shard: ShardId) {
    root.delete(Family::Meta, &key(shard));
}
