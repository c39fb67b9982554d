//! The numbers of requests and replies.

/// What a request asks for.
pub(crate) mod request {
    pub(crate) const SEND: i32 = 10;
    pub(crate) const PULL: i32 = 11;
    pub(crate) const QUERY_MESSAGES: i32 = 12;
    pub(crate) const QUERY_OFFSET: i32 = 14;
    pub(crate) const UPDATE_OFFSET: i32 = 15;
    pub(crate) const PUT_TOPIC: i32 = 17;
    pub(crate) const PUT_TOPICS: i32 = 18;
    pub(crate) const TOPIC_CONFIGS: i32 = 21;
    pub(crate) const BROKER_CONFIG: i32 = 26;
    pub(crate) const RUNTIME_INFO: i32 = 28;
    pub(crate) const SEARCH_OFFSET: i32 = 29;
    pub(crate) const MAX_OFFSET: i32 = 30;
    pub(crate) const MIN_OFFSET: i32 = 31;
    pub(crate) const EARLIEST_STORE_TIME: i32 = 32;
    pub(crate) const VIEW_MESSAGE: i32 = 33;
    pub(crate) const HEARTBEAT: i32 = 34;
    pub(crate) const UNREGISTER: i32 = 35;
    pub(crate) const SEND_BACK: i32 = 36;
    pub(crate) const END_TRANSACTION: i32 = 37;
    pub(crate) const CONSUMER_LIST: i32 = 38;
    /// To a client.
    pub(crate) const CHECK_TRANSACTION: i32 = 39;
    /// To a client.
    pub(crate) const CONSUMERS_CHANGED: i32 = 40;
    pub(crate) const LOCK_QUEUES: i32 = 41;
    pub(crate) const UNLOCK_QUEUES: i32 = 42;
    /// To a RocketMQ broker.
    pub(crate) const ALL_OFFSETS: i32 = 43;
    /// To a RocketMQ broker.
    pub(crate) const DELAY_OFFSETS: i32 = 45;
    pub(crate) const CHECK_FILTER: i32 = 46;
    /// To a RocketMQ broker.
    pub(crate) const TIMER_COUNTS: i32 = 61;
    pub(crate) const PUT_SETTING: i32 = 100;
    pub(crate) const GET_SETTING: i32 = 101;
    pub(crate) const DELETE_SETTING: i32 = 102;
    pub(crate) const ROUTE: i32 = 105;
    pub(crate) const CLUSTER_INFO: i32 = 106;
    pub(crate) const PUT_GROUP: i32 = 200;
    pub(crate) const GROUP_CONFIGS: i32 = 201;
    pub(crate) const TOPIC_STATS: i32 = 202;
    pub(crate) const CONSUMER_CONNECTIONS: i32 = 203;
    pub(crate) const PRODUCER_CONNECTIONS: i32 = 204;
    pub(crate) const TOPIC_LIST: i32 = 206;
    pub(crate) const DELETE_GROUP: i32 = 207;
    pub(crate) const CONSUME_STATS: i32 = 208;
    pub(crate) const DELETE_TOPIC: i32 = 215;
    pub(crate) const DELETE_ROUTE: i32 = 216;
    pub(crate) const RESET_OFFSET: i32 = 222;
    pub(crate) const TOPICS_OF_CLUSTER: i32 = 224;
    pub(crate) const PUT_GROUPS: i32 = 225;
    pub(crate) const GROUPS_OF_TOPIC: i32 = 300;
    pub(crate) const SYSTEM_TOPICS: i32 = 304;
    pub(crate) const SYSTEM_TOPICS_OF_BROKER: i32 = 305;
    pub(crate) const CLEAN_QUEUES: i32 = 306;
    /// From a tool, and on to a client.
    pub(crate) const RUNNING_INFO: i32 = 307;
    /// From a tool, and on to a client.
    pub(crate) const CONSUME_DIRECTLY: i32 = 309;
    /// `SEND`, with one-letter field names.
    pub(crate) const SEND_SHORT: i32 = 310;
    pub(crate) const STATS: i32 = 315;
    pub(crate) const CLEAN_TOPICS: i32 = 316;
    pub(crate) const ALL_CONSUME_STATS: i32 = 317;
    pub(crate) const NAME_SERVER_CONFIG: i32 = 319;
    pub(crate) const SEND_BATCH: i32 = 320;
    pub(crate) const SEND_REPLY: i32 = 324;
    pub(crate) const SEND_REPLY_SHORT: i32 = 325;
    /// To a client.
    pub(crate) const PUSH_REPLY: i32 = 326;
    pub(crate) const PRODUCERS: i32 = 328;
    pub(crate) const CLEAN_LOG: i32 = 329;
    pub(crate) const TOPICS_OF_GROUP: i32 = 343;
    pub(crate) const TOPIC_CONFIG: i32 = 351;
    pub(crate) const GROUP_CONFIG: i32 = 352;
    pub(crate) const LITE_PULL: i32 = 361;
    pub(crate) const RECALL: i32 = 370;
    pub(crate) const QUERY_ASSIGNMENT: i32 = 400;
    pub(crate) const SET_CONSUME_MODE: i32 = 401;
    /// To a RocketMQ broker.
    pub(crate) const CONSUME_MODES: i32 = 402;
    pub(crate) const CREATE_USER: i32 = 3001;
    pub(crate) const UPDATE_USER: i32 = 3002;
    pub(crate) const DELETE_USER: i32 = 3003;
    pub(crate) const GET_USER: i32 = 3004;
    pub(crate) const LIST_USERS: i32 = 3005;
    pub(crate) const CREATE_ACL: i32 = 3006;
    pub(crate) const UPDATE_ACL: i32 = 3007;
    pub(crate) const DELETE_ACL: i32 = 3008;
    pub(crate) const GET_ACL: i32 = 3009;
    pub(crate) const LIST_ACLS: i32 = 3010;
    pub(crate) const POP: i32 = 200_050;
    pub(crate) const ACK: i32 = 200_051;
    pub(crate) const CHANGE_INVISIBLE_TIME: i32 = 200_053;
}

/// How a request ended.
pub(crate) mod reply {
    pub(crate) const SUCCESS: i32 = 0;
    pub(crate) const SYSTEM_ERROR: i32 = 1;
    pub(crate) const BUSY: i32 = 2;
    pub(crate) const NOT_SUPPORTED: i32 = 3;
    pub(crate) const ILLEGAL_MESSAGE: i32 = 13;
    pub(crate) const UNAVAILABLE: i32 = 14;
    pub(crate) const NO_PERMISSION: i32 = 16;
    pub(crate) const NO_SUCH_TOPIC: i32 = 17;
    pub(crate) const NO_NEW_MESSAGE: i32 = 19;
    pub(crate) const NO_MATCHED_MESSAGE: i32 = 20;
    pub(crate) const OFFSET_MOVED: i32 = 21;
    pub(crate) const NOT_FOUND: i32 = 22;
    pub(crate) const BAD_FILTER: i32 = 23;
    pub(crate) const NO_SUBSCRIPTION: i32 = 24;
    pub(crate) const NO_SUCH_GROUP: i32 = 26;
    pub(crate) const INVALID_PARAMETER: i32 = 29;
    pub(crate) const CONSUMER_OFFLINE: i32 = 206;
    pub(crate) const NOTHING_TO_POP: i32 = 210;
}
