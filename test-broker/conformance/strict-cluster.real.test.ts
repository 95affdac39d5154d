import { RequestCode as Code, ResponseCode, until, useOwnCluster } from '../../scripts/scenario';
import { compare, TO_NAME_SERVER, useMock } from './pair.fixture';

const off = { autoCreateTopicEnable: false, autoCreateSubscriptionGroup: false, enablePropertyFilter: false };
const brokerConfig = Object.fromEntries(Object.keys(off).map((name) => [name, 'false']));
const real = useOwnCluster({ slave: true, brokerConfig });
const mock = useMock({ slave: true, mock: off });

test('nothing is created by itself, SQL92 is off, and a slave outlives its master', () =>
  compare(real, mock, async (side) => {
    const { cluster, topic, group } = side;
    const slave = { server: 'broker-a-slave' };
    await side.send('unknown topic', { topic: `${topic}-no` });
    await side.ask('no model', Code.GET_ROUTEINFO_BY_TOPIC, { topic: 'TBW102' }, undefined, TO_NAME_SERVER);
    await side.pull('unknown group');
    await side.join('one');
    await side.ask('members', Code.GET_CONSUMER_LIST_BY_GROUP, { consumerGroup: group });
    await side.ask('send-back', Code.CONSUMER_SEND_MSG_BACK, { offset: 0, group, delayLevel: 0 });

    for (const server of ['broker-a', slave.server]) {
      await side.ask(server, Code.UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, {}, { groupName: group }, { server });
    }
    const slavePull = () => cluster.request(slave.server, Code.PULL_MESSAGE, side.pullFields({}));
    await until(async () => (await slavePull()).code === ResponseCode.PULL_NOT_FOUND, 'the slave to know the group');
    const subscriptionData = { topic, subString: 'a > 1', expressionType: 'SQL92' };
    await side.ask('SQL92 check', Code.CHECK_CLIENT_CONFIG, {}, { clientId: 'c', group, subscriptionData });
    await side.pull('SQL92 pull', { subscription: 'a > 1', expressionType: 'SQL92' });

    await side.ask('route', Code.GET_ROUTEINFO_BY_TOPIC, { topic }, undefined, TO_NAME_SERVER);
    await side.send('to the slave', {}, slave);
    // A real master stores the message but says SLAVE_NOT_AVAILABLE until the two have linked.
    await side.send('to the master', {}, { tidy: ({ ext }) => ext.queueOffset });
    const slaveEnd = () => cluster.call(slave.server, Code.GET_MAX_OFFSET, { topic, queueId: 0 });
    await until(async () => (await slaveEnd()).ext.offset === '1', 'the slave to catch up', 60_000);

    await cluster.killServer('broker-a');
    const route = () => cluster.request('namesrv', Code.GET_ROUTEINFO_BY_TOPIC, { topic });
    await until(async () => !String((await route()).body).includes(cluster.addressOf('broker-a')));
    await side.ask('route without master', Code.GET_ROUTEINFO_BY_TOPIC, { topic }, undefined, TO_NAME_SERVER);
    await side.pull('from the slave', {}, slave);
    await side.pull('past its end', { queueOffset: 5 }, slave);
    await side.pull('at its end, with a commit', { queueOffset: 1, sysFlag: 5, commitOffset: 1 }, slave);
    const at = { consumerGroup: group, topic, queueId: 0 };
    await side.ask('what that pull stored', Code.QUERY_CONSUMER_OFFSET, at, undefined, slave);
    await side.ask('commit', Code.UPDATE_CONSUMER_OFFSET, { ...at, commitOffset: 1 }, undefined, slave);
    await side.ask('stored', Code.QUERY_CONSUMER_OFFSET, at, undefined, slave);
  }));
