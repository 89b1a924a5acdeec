// Names that forms suggest. Any other can be typed, and the broker judges them all.

const shared = [
  "consumer-timeout",
  "dead-letter-exchange",
  "dead-letter-routing-key",
  "dead-letter-strategy",
  "deduplication-max-ids",
  "deduplication-window",
  "delayed-retry-max",
  "delayed-retry-min",
  "delayed-retry-type",
  "delivery-limit",
  "expires",
  "max-age",
  "max-length",
  "max-length-bytes",
  "message-ttl",
  "ordering-header",
  "overflow",
  "return-limit",
];

export const queueArguments = [...shared, "max-priority", "single-active-consumer"].map((name) => `x-${name}`);
export const exchangeArguments = [
  "alternate-exchange",
  "x-delayed-type",
  "hash-header",
  "hash-property",
  "x-recent-history-length",
];
export const policyKeys = ["alternate-exchange", "mute-findings", ...shared];
