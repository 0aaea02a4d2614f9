// The strings that are written for each `format`. Validators differ at the edges, so these are the ordinary values
// that all of them take, and not every value that a format's RFC allows.

const HEX = '[0-9a-fA-F]';
const LEAP_YEAR = String.raw`(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)`;
const MONTH_DAY = String.raw`(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)`;
// Python has no year 0.
const DATE = String.raw`(?!0000)(?:\d{4}-${MONTH_DAY}|${LEAP_YEAR}-02-29)`;
const HOUR_MINUTE = String.raw`(?:[01]\d|2[0-3]):[0-5]\d`;
// With more decimals, 59.999… could be read as 60.
const CLOCK = String.raw`${HOUR_MINUTE}:[0-5]\d(?:\.\d{1,12})?`;
const ZONE = `(?:Z|[+-]${HOUR_MINUTE})`;

const OCTET = String.raw`(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`;
const IPV4 = String.raw`${OCTET}(?:\.${OCTET}){3}`;
const groups = (min: number, max: number) =>
  max === 0
    ? ''
    : `(?:${HEX}{1,4}(?::${HEX}{1,4}){${Math.max(min - 1, 0)},${max - 1}})${min === 0 ? '?' : ''}`;
const SHORTENED = Array.from(
  { length: 8 },
  (_, before) => `${groups(before, before)}::${groups(0, 7 - before)}`,
);
const IPV6 = `(?:${groups(8, 8)}|${SHORTENED.join('|')}|::ffff:${IPV4})`;
const IPV4_NETWORK = String.raw`${IPV4}/(?:3[0-2]|[12]?\d)`;
const IPV6_NETWORK = String.raw`${IPV6}/(?:12[0-8]|1[01]\d|[1-9]?\d)`;

const URL_LABEL_END = String.raw`(?:[\w-]*[a-zA-Z0-9])?`;
// A URL's parser decodes a label that starts with `xn--`, and reads a last label that is a number as an address.
const DOMAIN = String.raw`(?:(?![xX][nN]--)[a-zA-Z0-9]${URL_LABEL_END}\.)*(?![xX][nN]--)[a-zA-Z]${URL_LABEL_END}`;
const PORT = String.raw`(?:[1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])`;
const uriCharacter = (more: string) => String.raw`(?:[\w.~!$&'()*+,;=${more}-]|%${HEX}{2})`;
const AUTHORITY = String.raw`(?:${uriCharacter(':')}+@)?(?:${DOMAIN}|${IPV4}|\[${IPV6}\])(?::${PORT})?`;
const PATH = `(?:/${uriCharacter(':@/')}*)?`;
const ENDING = String.raw`(?:\?${uriCharacter(':@/?')}*)?(?:#${uriCharacter(':@/?')}*)?`;
const SCHEME = '[a-z][a-z0-9+.-]*';
const URI = `(?:(?!file:)${SCHEME}://${AUTHORITY}${PATH}|file://(?=/)${PATH}|(?!(?:https?|wss?|ftp|file):)${SCHEME}:${uriCharacter(':@')}+${PATH})${ENDING}`;
const URI_REFERENCE = `${URI}|(?://${AUTHORITY}|(?!//)${uriCharacter('@')}*)${PATH}${ENDING}`;

const MAILBOX = String.raw`[\w!#$%&'*+/=?^\x60{|}~-]+`;
const HOST_LABEL = '[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?';
// pydantic rejects a label whose third and fourth characters are hyphens, unless it is Punycode.
const ADDRESS = String.raw`${MAILBOX}(?:\.${MAILBOX})*@(?:(?![^.]{2}--)${HOST_LABEL}\.)+[a-zA-Z]{2,63}`;
const EMAIL_LENGTH = '(?=.{1,254}$)';
const EMAIL = EMAIL_LENGTH + ADDRESS;
const HOST_NAME = String.raw`(?=.{1,253}$)${HOST_LABEL}(?:\.${HOST_LABEL})*`;
const uuid = (version: string, variant: string) =>
  `${HEX}{8}-${HEX}{4}-${version}${HEX}{3}-${variant}${HEX}{3}-${HEX}{12}`;
const POINTER = '(?:/(?:[^~/]|~[01])*)*';
const VARIABLE = String.raw`\w+(?::[1-9]\d{0,3}|\*)?`;
const BASE64 = '(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?';
// With its padding, and with no bits set past the last byte.
const BASE64_URL = String.raw`(?:[\w-]{4})*(?:[\w-][AQgw]==|[\w-]{2}[AEIMQUYcgkosw048]=)?`;
const COLOR_NAMES =
  'aqua|black|blue|fuchsia|gray|green|lime|maroon|navy|olive|orange|purple|red|silver|teal|white|yellow';

const REGEX_ESCAPE = String.raw`\\[dDsSwWnrt^$\\.*+?()[\]{}|/-]`;
const REGEX_CLASS = String.raw`\[-?(?:[^\\\]-]|${REGEX_ESCAPE}|a-[a-z]|A-[A-Z]|[01]-[1-9])+-?\]`;
const REGEX_COUNT = String.raw`(?:[*+?]|\{(?:\d{1,3},?|[01],[1-9]\d{0,2}|\d,[1-9]\d{1,2})\})\??`;
/** Regular expressions whose groups are nested up to `depth` deep. */
function regexes(depth: number): string {
  const group = depth > 0 ? String.raw`|\((?:\?:)?${regexes(depth - 1)}\)` : '';
  return String.raw`(?:[|^$]|\\b|(?:[^^$\\*+?()[\]{}|]|${REGEX_ESCAPE}|${REGEX_CLASS}${group})(?:${REGEX_COUNT})?)*`;
}

const BODIES = {
  date: DATE,
  time: CLOCK + ZONE,
  'date-time': `${DATE}T${CLOCK}${ZONE}`,
  'iso-time': `${CLOCK}${ZONE}?`,
  'iso-date-time': `${DATE}T${CLOCK}${ZONE}?`,
  duration: String.raw`P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+S)?)?)`,
  email: EMAIL,
  'idn-email': EMAIL,
  hostname: HOST_NAME,
  'idn-hostname': HOST_NAME,
  ipv4: IPV4,
  ipv6: IPV6,
  uri: URI,
  iri: URI,
  'uri-reference': URI_REFERENCE,
  'iri-reference': URI_REFERENCE,
  'uri-template': String.raw`(?:[\w.~!$&()*+,;=:@/?#[\]-]|%${HEX}{2}|\{[+#./;?&]?${VARIABLE}(?:,${VARIABLE})*\})*`,
  url: String.raw`(?:https?|ftp)://(?:[a-zA-Z0-9]+(?:-[a-zA-Z0-9]+)*\.)+[a-zA-Z]{2,}(?::(?=\d\d)${PORT})?(?:(?=/)${PATH}${ENDING})?`,
  uuid: uuid(HEX, HEX),
  'json-pointer': POINTER,
  'json-pointer-uri-fragment': String.raw`#(?:/(?:[\w.!$&'()*+,;:=@-]|%${HEX}{2}|~[01])*)*`,
  'relative-json-pointer': String.raw`(?:0|[1-9]\d*)(?:#|${POINTER})`,
  regex: regexes(2),
  // OpenAPI's.
  byte: BASE64,
  // Those of pydantic's that come with no pattern.
  base64: BASE64,
  base64url: BASE64_URL,
  color: String.raw`#(?:${HEX}{3}){1,2}|rgb\(${OCTET}(?:, ?${OCTET}){2}\)|${COLOR_NAMES}`,
  fraction: String.raw`-?\d+(?:/[1-9]\d*|\.\d+)?`,
  'name-email': String.raw`${EMAIL_LENGTH}(?:${ADDRESS}|[\w'-]+(?: [\w'-]+)* <${ADDRESS}>)`,
  ...Object.fromEntries(
    [1, 3, 4, 5, 6, 7, 8].map((version) => [`uuid${version}`, uuid(`${version}`, '[89abAB]')]),
  ),
  ipvanyaddress: `${IPV4}|${IPV6}`,
  ipv4interface: IPV4_NETWORK,
  ipv6interface: IPV6_NETWORK,
  ipvanyinterface: `${IPV4_NETWORK}|${IPV6_NETWORK}`,
};

/** Patterns, by format. One that is neither here nor refused is only a note, as JSON Schema has it. */
export const FORMATS = new Map(
  // `takeOutLength` would not find a length inside a group.
  Object.entries(BODIES).map(([name, body]) => [
    name,
    body.startsWith('(?=.{') ? `^${body}$` : `^(?:${body})$`,
  ]),
);

const CHECKSUM = 'has a checksum';
const NETWORK = 'must have no bits set past its prefix';
const ON_DISK = "must exist on the client's disk";

/** Formats of Zod's and pydantic's whose own check takes more than a pattern, and what it takes. */
export const REFUSED_FORMATS = new Map(
  Object.entries({
    jwt: 'holds encoded JSON',
    credit_card: CHECKSUM,
    iban: CHECKSUM,
    'json-string': 'holds JSON',
    ipv4network: NETWORK,
    ipv6network: NETWORK,
    ipvanynetwork: NETWORK,
    'multi-host-uri': 'must have a scheme that the schema does not give',
    zoneinfo: "must be in the client's list of time zones",
    'file-path': ON_DISK,
    'directory-path': ON_DISK,
  }),
);

const HAS_DATE = String.raw`^\d{4}-\d\d-\d\d`;

/** Patterns that every valid text of a format matches. A text that does not is surely not of that format. */
export const FORMAT_MARKS = new Map(
  Object.entries({
    date: `${HAS_DATE}$`,
    time: String.raw`^\d\d:`,
    'date-time': `${HAS_DATE}[^]`,
    duration: '^P',
    email: '@',
    hostname: String.raw`^[\w.-]*$`,
    ipv4: String.raw`^\d+(?:\.\d+){3}$`,
    ipv6: '^[0-9a-fA-F]*:',
    uri: '^[a-zA-Z][a-zA-Z0-9+.-]*:',
    url: '://',
    uuid: `${HEX}{8}-${HEX}{4}-`,
  }),
);
