import type { BrokerData, ClusterInfoBody, TopicRouteBody } from '../packages/protocol/bodies';
import { Permission, RequestCode, ResponseCode } from '../packages/protocol/codes';
import { readFields } from '../packages/protocol/fields';
import { serializeBody } from '../packages/protocol/json';
import { Requests } from '../packages/protocol/requests';
import type { Command, Payload } from '../packages/remoting/command';
import { quote } from '../packages/support/errors';
import { type Broker, CLUSTER_NAME } from './broker/broker';
import { notModelled, success } from './broker/replies';
import { Refusal } from './wire/peer';

/** Clients from 4.9.4 on are sent routes in standard JSON. */
const STANDARD_JSON_VERSION = 401;

/** Answers as a name server with which the listed brokers have registered. */
export function serveNameServer(brokers: readonly Broker[], request: Command): Payload {
  const running = brokers.filter((broker) => broker.listed);
  if (request.code === RequestCode.GET_ROUTEINFO_BY_TOPIC) return route(running, request);
  // Routes are read from the brokers, so there is nothing more to delete.
  if (request.code === RequestCode.DELETE_TOPIC_IN_NAMESRV) return success();
  if (request.code !== RequestCode.GET_BROKER_CLUSTER_INFO)
    throw notModelled(`request ${request.code} to a name server`);
  const datas = brokerDatas(running);
  const body: ClusterInfoBody = {
    brokerAddrTable: Object.fromEntries(datas.map((data) => [data.brokerName, data])),
    clusterAddrTable: datas.length > 0 ? { [CLUSTER_NAME]: datas.map(({ brokerName }) => brokerName) } : {},
  };
  return { code: ResponseCode.SUCCESS, body: withBareIds(body) };
}

function route(running: Broker[], request: Command): Payload {
  const { topic, acceptStandardJsonOnly } = readFields(Requests.route.fields, request.ext);
  const hosts = running.filter((broker) => broker.topics.has(topic));
  if (hosts.length === 0) {
    throw new Refusal(ResponseCode.TOPIC_NOT_EXIST, `No running broker has the topic ${quote(topic)}.`);
  }
  const configs = new Map(
    hosts.map((broker) => {
      const config = broker.topic(topic);
      return [broker.brokerName, { ...config, perm: config.perm & (broker.permission | Permission.INHERIT) }];
    }),
  );
  const body: TopicRouteBody & { filterServerTable: object } = {
    brokerDatas: brokerDatas(hosts),
    filterServerTable: {},
    queueDatas: [...configs].map(([brokerName, config]) => ({ brokerName, ...config })),
  };
  if (acceptStandardJsonOnly || request.version >= STANDARD_JSON_VERSION) return success(body);
  return { code: ResponseCode.SUCCESS, body: withBareIds(body) };
}

function brokerDatas(brokers: Broker[]): BrokerData[] {
  const datas = new Map<string, BrokerData>();
  for (const { brokerName, id, server } of brokers) {
    const data = datas.get(brokerName) ?? { brokerAddrs: {}, brokerName, cluster: CLUSTER_NAME };
    data.brokerAddrs[id] = server.address;
    datas.set(brokerName, data);
  }
  return [...datas.values()];
}

/** Writes broker ids, the only numeric keys in these bodies, without quotes, as Java does. */
function withBareIds(body: object): Buffer {
  return Buffer.from(String(serializeBody(body)).replace(/"(\d+)":/g, '$1:'));
}
