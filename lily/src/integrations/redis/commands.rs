//! Decides which commands are safe on the socket that all requests share.

use std::collections::HashSet;
use std::sync::LazyLock;

use ::redis::{Arg, Cmd};

/// Each of these gives exactly one reply, does not block, and leaves no state on its connection.
static SHAREABLE: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    "APPEND BITCOUNT BITFIELD BITFIELD_RO BITOP BITPOS COPY DBSIZE DECR DECRBY DEL DELEX DIGEST DUMP ECHO EVAL \
     EVALSHA EVALSHA_RO EVAL_RO EXISTS EXPIRE EXPIREAT EXPIRETIME FCALL FCALL_RO GEOADD GEODIST GEOHASH GEOPOS \
     GEORADIUS GEORADIUSBYMEMBER GEOSEARCH GEOSEARCHSTORE GET GETBIT GETDEL GETEX GETRANGE GETSET HDEL HEXISTS \
     HEXPIRE HEXPIREAT HEXPIRETIME HGET HGETALL HGETDEL HGETEX HINCRBY HINCRBYFLOAT HKEYS HLEN HMGET HMSET \
     HPERSIST HPEXPIRE HPEXPIREAT HPEXPIRETIME HPTTL HRANDFIELD HSCAN HSET HSETEX HSETNX HSTRLEN HTTL HVALS INCR \
     INCRBY INCRBYFLOAT INFO KEYS LCS LINDEX LINSERT LLEN LMOVE LMPOP LPOP LPOS LPUSH LPUSHX LRANGE LREM LSET \
     LTRIM MGET MSET MSETEX MSETNX OBJECT PERSIST PEXPIRE PEXPIREAT PEXPIRETIME PFADD PFCOUNT PFMERGE PING \
     PSETEX PTTL PUBLISH PUBSUB RANDOMKEY RENAME RENAMENX RESTORE RPOP RPOPLPUSH RPUSH RPUSHX SADD SCAN SCARD \
     SDIFF SDIFFSTORE SET SETBIT SETEX SETNX SETRANGE SINTER SINTERCARD SINTERSTORE SISMEMBER SMEMBERS \
     SMISMEMBER SMOVE SORT SORT_RO SPOP SPUBLISH SRANDMEMBER SREM SSCAN STRLEN SUNION SUNIONSTORE TIME TOUCH TTL \
     TYPE UNLINK VADD VCARD VDIM VEMB VGETATTR VISMEMBER VREM VSETATTR VSIM XACK XACKDEL XADD XAUTOCLAIM XCLAIM \
     XDEL XDELEX XGROUP XINFO XLEN XPENDING XRANGE XREVRANGE XTRIM ZADD ZCARD ZCOUNT ZDIFF ZDIFFSTORE ZINCRBY \
     ZINTER ZINTERCARD ZINTERSTORE ZLEXCOUNT ZMPOP ZMSCORE ZPOPMAX ZPOPMIN ZRANDMEMBER ZRANGE ZRANGEBYLEX \
     ZRANGEBYSCORE ZRANGESTORE ZRANK ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE ZREVRANGE \
     ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE ZUNION ZUNIONSTORE"
        .split_whitespace()
        .collect()
});

/// The modules whose commands, such as `JSON.GET`, are all safe to share.
const SHAREABLE_MODULES: [&str; 6] = ["BF", "CF", "CMS", "JSON", "TDIGEST", "TOPK"];
const LONGEST_NAME: usize = 24;

pub(super) fn words(command: &Cmd) -> impl Iterator<Item = &[u8]> {
    command.args_iter().filter_map(|argument| match argument {
        Arg::Simple(word) => Some(word),
        _ => None,
    })
}

/// Calls `with` on the command's name in upper case. A first word that does not look like a name may be user data, so
/// `with` gets an empty string instead.
pub(super) fn with_name<T>(command: &Cmd, with: impl FnOnce(&str) -> T) -> T {
    let is_plain = |byte: &u8| byte.is_ascii_alphabetic() || b"._".contains(byte);
    let name =
        words(command).next().filter(|it| it.len() <= LONGEST_NAME && it.iter().all(is_plain));
    let (name, mut buffer) = (name.unwrap_or_default(), [0; LONGEST_NAME]);
    let upper = &mut buffer[..name.len()];
    upper.copy_from_slice(name);
    upper.make_ascii_uppercase();
    with(str::from_utf8(upper).unwrap_or_default())
}

pub(super) fn is_shareable(command: &Cmd) -> bool {
    let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
    with_name(command, |name| match name {
        "XREAD" | "XREADGROUP" => !words(command).any(|word| is(word, "BLOCK")),
        "SCRIPT" => {
            words(command).nth(1).is_some_and(|word| is(word, "LOAD") || is(word, "EXISTS"))
        }
        _ => {
            SHAREABLE.contains(name)
                || name
                    .split_once('.')
                    .is_some_and(|(module, _)| SHAREABLE_MODULES.contains(&module))
        }
    })
}

pub(super) fn is_named(command: &Cmd, name: &str) -> bool {
    words(command).next().is_some_and(|word| word.eq_ignore_ascii_case(name.as_bytes()))
}

/// Whether the command waits for its connection's earlier writes to be replicated or persisted.
pub(super) fn is_wait(command: &Cmd) -> bool {
    is_named(command, "WAIT") || is_named(command, "WAITAOF")
}
