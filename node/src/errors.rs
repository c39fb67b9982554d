//! How each of the broker's error codes shows in HTTP and in gRPC.

use holdfast_broker::Code;
use http::StatusCode as Http;
use tonic::Code as Grpc;

pub(crate) fn statuses(code: Code) -> (Http, Grpc) {
    match code {
        Code::InvalidArgument | Code::InvalidName | Code::InvalidFilter | Code::InvalidReceipt => {
            (Http::BAD_REQUEST, Grpc::InvalidArgument)
        }
        Code::TooLarge => (Http::PAYLOAD_TOO_LARGE, Grpc::InvalidArgument),
        Code::TopicNotFound
        | Code::QueueNotFound
        | Code::GroupNotFound
        | Code::UserNotFound
        | Code::NotFound => (Http::NOT_FOUND, Grpc::NotFound),
        Code::Conflict
        | Code::LimitReached
        | Code::StaleGeneration
        | Code::StaleReceipt
        | Code::SequenceGap
        | Code::ProducerExpired => (Http::CONFLICT, Grpc::FailedPrecondition),
        Code::WrongCluster => (Http::MISDIRECTED_REQUEST, Grpc::FailedPrecondition),
        Code::Unauthenticated => (Http::UNAUTHORIZED, Grpc::Unauthenticated),
        Code::Forbidden | Code::TopicClosed => (Http::FORBIDDEN, Grpc::PermissionDenied),
        Code::TooManyHolds | Code::Overloaded | Code::RateLimited => {
            (Http::TOO_MANY_REQUESTS, Grpc::ResourceExhausted)
        }
        Code::Unavailable => (Http::SERVICE_UNAVAILABLE, Grpc::Unavailable),
        Code::OutcomeUnknown => (Http::GATEWAY_TIMEOUT, Grpc::DeadlineExceeded),
        Code::DiskFull => (Http::INSUFFICIENT_STORAGE, Grpc::ResourceExhausted),
    }
}
