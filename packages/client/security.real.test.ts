import { createPrivateKey } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { inspect } from 'node:util';
import { DefaultLitePullConsumer, DefaultMQProducer, MessageSelector, MQAdmin } from 'rocketmq-remoting';
import { startCluster } from '../../scripts/cluster';
import { defaultVersion } from '../../scripts/java';
import { RequestCode, until } from '../../scripts/scenario';
import { exerciseRequests, exerciseTransactions } from '../producer/features.fixture';
import {
  bodiesOf,
  exerciseEveryConsumer,
  failureOf,
  groupsFor,
  pullConsumer,
  pushConsumer,
  patient,
  received,
  started,
  startProducer,
  stateOf,
} from './clients.fixture';

describe('ACL and mutual TLS', () => {
  const reader = { accessKey: 'only-reader', secretKey: 'reader-secret-8d1f' };
  const wrong = { ...reader, secretKey: 'wrong-secret-55aa', securityToken: 'wrong-token-77bb' };
  const behindProxy = { accessKey: 'proxy-reader', secretKey: 'proxy-secret-6e0c' };
  const proxy = defaultVersion() !== '4.9.7';
  const passphrase = 'passphrase-31c9';
  const groups = [...groupsFor('acl'), 'rotating', 'hooked', 'seeking', 'discreet', 'popping'];
  let cluster, tls, asAdmin, asReader, producer;

  beforeAll(async () => {
    const subscribers = [{ ...reader, topics: ['orders', 'events', 'jobs'], groups }];
    const proxyGroups = [...groupsFor('proxy'), 'proxy-assigned', 'proxy-popping'];
    if (proxy) subscribers.push({ ...behindProxy, topics: ['parcels', 'events'], groups: proxyGroups });
    cluster = await startCluster({ tls: 'mutual', acl: { subscribers }, proxy });
    const { caPath, clientCertPath, clientKeyPath } = cluster.certificates;
    const sealed = { type: 'pkcs8', format: 'pem', cipher: 'aes-256-cbc', passphrase };
    const key = createPrivateKey(readFileSync(clientKeyPath)).export(sealed);
    tls = { ca: readFileSync(caPath), cert: readFileSync(clientCertPath), key, passphrase };
    asAdmin = { ...patient, namesrvAddr: cluster.namesrvAddr, tls, credentials: cluster.credentials };
    asReader = { ...asAdmin, credentials: reader };
    await using admin = new MQAdmin(asAdmin);
    await Promise.all(['events', 'salaries'].map((topic) => admin.createTopic(topic, { queues: 1 })));
    producer = await startProducer(asAdmin);
    await producer.send({ topic: 'events', body: 'first', properties: { amount: '7' } });
  }, 180_000);
  afterAll(() => Promise.all([producer?.shutdown(), cluster?.stop()]));

  test('a user who may only subscribe consumes, retries, dead-letters and hands over with no fault', async () => {
    await exerciseEveryConsumer({ topic: 'orders', prefix: 'acl', consumer: asReader, producer: asAdmin });
  });

  (proxy ? test : test.skip)(
    'that user pops, retries and dead-letters, and is told which right renews a retry',
    async () => {
      await using admin = new MQAdmin(asAdmin);
      await admin.createTopic('jobs', { queues: 1 });
      const [faults, dead, attempts] = [[], [], []];
      const listener = async (message, context) => {
        attempts.push(message.reconsumeTimes);
        if (message.reconsumeTimes === 1) await until(() => faults.length > 0);
        context.retry(message, { delayMs: 0 });
      };
      const options = { consumerGroup: 'popping', consumeMode: 'POP', invisibleTimeMs: 4000, maxReconsumeTimes: 2 };
      await using consumer = pushConsumer({ ...asReader, ...options }, 'jobs', { listener });
      consumer
        .on('fault', ({ message }) => faults.push(message))
        .on('deadLettered', ({ message }) => dead.push(message.topic));
      await consumer.start();
      await producer.send({ topic: 'jobs', body: 'job' });
      await until(() => dead.length > 0);
      expect({ attempts, dead, faults }).toEqual({
        attempts: [0, 1, 2],
        dead: ['jobs'],
        faults: [expect.stringContaining('needs Sub on "Group:popping_jobs"')],
      });
    },
  );

  test.concurrent('transactions and replies work with ACL', async () => {
    await using admin = new MQAdmin(asAdmin);
    await Promise.all(['ledger', 'questions'].map((topic) => admin.createTopic(topic, { queues: 1 })));
    await Promise.all([exerciseTransactions(asAdmin, 'ledger'), exerciseRequests(asAdmin, 'questions')]);
  });

  (proxy ? describe : describe.skip)('through the proxy', () => {
    const via = (credentials) => ({ ...asAdmin, namesrvAddr: cluster.proxyAddr, credentials });
    const consumerGroup = 'proxy-concurrent';

    test.concurrent('that user does all of that too', async () => {
      const clients = { consumer: via(behindProxy), producer: via(cluster.credentials), admin: asAdmin };
      await exerciseEveryConsumer({ topic: 'parcels', prefix: 'proxy', ...clients });
    });

    test.concurrent('POP is refused at the start, saying what to use', async () => {
      await using consumer = pushConsumer(
        { ...via(behindProxy), consumerGroup: 'proxy-popping', consumeMode: 'POP' },
        'events',
      );
      await expect(consumer.start()).rejects.toThrow(/behind a proxy.*Give the name servers/);
    });

    test.concurrent.each([
      ['a wrong secret', { ...behindProxy, secretKey: wrong.secretKey }, 'events', /signature failed/],
      ['an unknown user', { ...behindProxy, accessKey: 'nobody-at-all' }, 'events', /nobody-at-all is not found/],
      ['no credentials', undefined, 'events', /Set the credentials/],
      ['no right to the topic', behindProxy, 'salaries', /no permission to access Topic:salaries/],
    ])('%s is denied at once, even with waitForCluster', async (_, credentials, topic, words) => {
      const denial = { code: 'ACCESS_DENIED', retriable: false, message: expect.stringMatching(words) };
      await using consumer = pushConsumer({ ...via(credentials), consumerGroup }, topic);
      expect(await failureOf(consumer.start({ waitForCluster: true }))).toMatchObject(denial);
      await using sender = await startProducer(via(credentials));
      expect(await failureOf(sender.send({ topic, body: 'no' }))).toMatchObject(denial);
    });

    test.concurrent('that user can assign queues with lite pull, whose heartbeat names no group', async () => {
      await using puller = new DefaultLitePullConsumer({ ...via(behindProxy), consumerGroup: 'proxy-assigned' });
      const [queue] = await puller.fetchMessageQueues('events');
      puller.assign([queue]);
      await puller.start();
      await puller.seek(queue, 'begin');
      expect(bodiesOf(await puller.poll(20_000))[0]).toBe('first');
      expect(puller.status()).toMatchObject({ ready: true, problems: [] });
    });

    test.concurrent('a denial makes the client ask for its credentials again', async () => {
      const answers = [{ ...cluster.credentials, secretKey: wrong.secretKey }];
      await using sender = await startProducer(via(() => answers.shift() ?? cluster.credentials));
      const send = () => sender.send({ topic: 'salaries', body: 'rotated' });
      // Without that, the next answer would come only after 30 s.
      expect(await until(send, 'the new key to be used', 15_000)).toMatchObject({ queueOffset: 0 });
    });

    test.concurrent.each([
      ['no TLS', () => undefined, /set the tls option/i],
      ['no authority', () => ({ ...tls, ca: undefined }), /not trusted.*Set tls\.ca/],
      ['no client certificate', () => ({ ca: tls.ca }), /set tls\.cert and tls\.key/],
    ])('with %s, the start says what to set', async (_, give, words) => {
      await using consumer = pushConsumer({ ...via(behindProxy), tls: give(), consumerGroup }, 'events');
      expect((await failureOf(consumer.start())).message).toMatch(words);
    });
  });

  test('an admin lists and redrives dead letters, which reads the retry topic', async () => {
    await using admin = new MQAdmin(asAdmin);
    await admin.createTopic('doomed', { queues: 1 });
    let failures = 1;
    const listener = () => (failures-- > 0 ? 'RECONSUME_LATER' : undefined);
    const options = { ...asAdmin, consumerGroup: 'redriven', maxReconsumeTimes: 0 };
    await using consumer = await started(pushConsumer(options, 'doomed', { listener }));
    const { msgId } = await producer.send({ topic: 'doomed', body: 'again' });
    await until(async () => (await admin.redrive('redriven', { dryRun: true })).redriven.length === 1);

    expect((await admin.redrive('redriven')).redriven).toEqual([msgId]);
    expect(bodiesOf(await received(consumer, 2))).toEqual(['again', 'again']);
    expect((await admin.redrive('redriven', { msgIds: [msgId] })).alreadyRedriven).toEqual([msgId]);
  });

  test('that user can assign and seek with lite pull, and one with a wrong key cannot start', async () => {
    await using puller = new DefaultLitePullConsumer({ ...asReader, consumerGroup: 'seeking' });
    const [queue] = await puller.fetchMessageQueues('events');
    puller.assign([queue]);
    await puller.start();
    const stranger = new DefaultLitePullConsumer({ ...asReader, consumerGroup: 'seeking', credentials: wrong });
    stranger.assign([queue]);
    expect(await failureOf(stranger.start())).toMatchObject({ code: 'ACCESS_DENIED' });
    for (const target of ['begin', new Date(Date.now() - 3_600_000)]) {
      await puller.seek(queue, 'end');
      await puller.seek(queue, target);
      expect(bodiesOf(await puller.poll(20_000))[0]).toBe('first');
    }
  });

  test('a denial names the resource', async () => {
    const denials = [
      [pushConsumer({ ...asReader, consumerGroup: 'hooked' }, 'salaries'), /salaries/],
      [pullConsumer({ ...asReader, consumerGroup: 'payroll' }, 'events'), /payroll/],
      [pushConsumer({ ...asReader, credentials: wrong, consumerGroup: 'hooked' }, 'events'), /signature failed/],
      [pushConsumer({ ...asReader, credentials: undefined, consumerGroup: 'hooked' }, 'events'), /Set the credentials/],
    ];
    for (const [consumer, words] of denials) {
      const message = expect.stringMatching(words);
      expect(await failureOf(consumer.start())).toMatchObject({ code: 'ACCESS_DENIED', retriable: false, message });
    }
    await using sender = await startProducer(asReader);
    const error = await failureOf(sender.send({ topic: 'events', body: 'no' }));
    expect(error).toMatchObject({ code: 'ACCESS_DENIED', message: expect.stringContaining('topic "events"') });
  });

  test('when a key is revoked ACCESS_DENIED shows in the status, and clears once the new key is given', async () => {
    const credentials = async () => ({ ...reader, securityToken: `token-for-${reader.secretKey.length}` });
    await using consumer = await started(
      pushConsumer({ ...asReader, consumerGroup: 'rotating', credentials }, 'events'),
    );
    await received(consumer, 1);

    const secretKey = 'rotated-reader-secret-2b7e';
    const change =
      cluster.version === '4.9.7'
        ? ['updateAclConfig', '-a', reader.accessKey, '-s', secretKey]
        : ['updateUser', '-u', reader.accessKey, '-p', secretKey];
    await cluster.mqadmin([...change, '-c', 'DefaultCluster']);
    await producer.send({ topic: 'events', body: 'second' });
    const problems = () => consumer.status().problems.map(({ code }) => code);
    await until(() => problems().includes('ACCESS_DENIED'), stateOf(consumer));
    expect(consumer.status()).toMatchObject({ live: true, ready: false });

    reader.secretKey = secretKey;
    await producer.send({ topic: 'events', body: 'third' });
    expect(bodiesOf(await received(consumer, 3))).toEqual(['first', 'second', 'third']);
    await until(() => problems().length === 0 && consumer.status().ready, stateOf(consumer));
  });

  test('fields that an rpcHook adds are signed, and it sees no signature', async () => {
    const answers = [];
    const rpcHook = {
      doBeforeRequest: async (_, { ext }) => void Object.assign(ext, { Zone: '华东 1', alpha: 5, empty: '' }),
      doAfterResponse: (_, request, { code }) => answers.push({ request, code }),
    };
    const options = { ...asReader, consumerGroup: 'hooked', namespaceV2: 'blue', rpcHook };
    await using consumer = await started(
      pushConsumer(options, 'events', { selector: MessageSelector.bySql('amount > 5') }),
    );
    expect(bodiesOf(await received(consumer, 1))).toEqual(['first']);
    const pull = answers.find(
      ({ request }) => request.code === RequestCode.PULL_MESSAGE && request.ext.topic === 'events',
    );
    expect(pull).toMatchObject({ code: 0, request: { ext: { Zone: '华东 1', ns: 'blue' } } });
    expect(inspect(answers, { depth: null })).not.toMatch(/Signature|AccessKey/);
  });

  test('no secret reaches a log, an error, the status, inspect or a reply to the broker', async () => {
    const exposed = [];
    const keep = (...values) => void exposed.push(...values);
    const logger = { debug: keep, info: keep, warn: keep, error: keep };
    const credentials = { ...reader, securityToken: 'session-token-90ee' };
    const options = { ...asReader, credentials, logger };
    await using consumer = pushConsumer({ ...options, consumerGroup: 'discreet' }, 'events', { listener: keep });
    await received(await started(consumer), 1);
    consumer.subscribe('salaries', '*', keep);
    await until(() => consumer.faults.length > 0, stateOf(consumer));
    const { clientId } = consumer.status();
    const report = await cluster.mqadmin(['consumerStatus', '-g', 'discreet', '-i', clientId]);
    expect(report).toContain('ACCESS_DENIED');

    const puller = pullConsumer({ ...options, credentials: wrong, consumerGroup: 'discreet' }, 'events');
    await using sender = await started(new DefaultMQProducer({ ...options, credentials: wrong, producerGroup: 'p' }));
    await using admin = new MQAdmin(options);
    const attempts = [puller.start(), sender.send({ topic: 'events', body: 'no' }), admin.createTopic('mine')];
    keep(report, consumer, consumer.status(), puller, sender, admin, await Promise.all(attempts.map(failureOf)));

    const everything = { depth: 12, showHidden: true, getters: true, maxArrayLength: null, maxStringLength: null };
    const text = inspect(exposed, everything) + JSON.stringify(exposed);
    const secrets = [reader.secretKey, credentials.securityToken, wrong.secretKey, wrong.securityToken, passphrase];
    expect([...secrets, tls.key.split('\n')[2]].filter((secret) => text.includes(secret))).toEqual([]);
  });

  test.each([
    ['no TLS', () => undefined, /set the tls option/i],
    ['no authority', () => ({ ...tls, ca: undefined }), /not trusted.*Set tls\.ca/],
    ['another name', () => ({ ...tls, servername: 'mq.example' }), /set tls\.servername/],
    ['no client certificate', () => ({ ca: tls.ca }), /set tls\.cert and tls\.key/],
    ['a wrong passphrase', () => ({ ...tls, passphrase: 'other' }), /passphrase is the key's/],
  ])('with %s, the start says what to set', async (_, give, words) => {
    const error = await failureOf(
      pushConsumer({ ...asReader, tls: give(), consumerGroup: 'hooked' }, 'events').start(),
    );
    expect(error.message).toMatch(words);
  });
});

const hasIPv6 = Object.values(networkInterfaces()).some((list) => list.some(({ address }) => address === '::1'));

(hasIPv6 ? describe : describe.skip)('TLS, a broker on IPv6, and SQL92 left off', () => {
  let cluster, options;

  beforeAll(async () => {
    const brokerConfig = { brokerIP1: '::1', bindAddress: '::1', enablePropertyFilter: 'false' };
    cluster = await startCluster({ tls: 'server', brokerConfig });
    // The certificate is for 127.0.0.1, and has the common name "server".
    const tls = { ca: readFileSync(cluster.certificates.caPath), servername: 'server' };
    options = { namesrvAddr: cluster.namesrvAddr, tls, ...patient };
    await using admin = new MQAdmin(options);
    await admin.createTopic('events');
  }, 180_000);
  afterAll(() => cluster?.stop());

  test('every consumer works, and messages carry IPv6 hosts', async () => {
    const [message] = await exerciseEveryConsumer({ topic: 'orders', prefix: 'six', consumer: options });
    expect(message.bornHost).toMatch(/^\[::1\]:\d+$/);
    expect(message.storeHost).toBe(cluster.brokers[0].address.replace('::1', '[::1]'));
    expect(message.offsetMsgId).toMatch(/^0{31}1[\dA-F]{24}$/);
  });

  test('a route whose address is not in the certificate says how to set the name', async () => {
    const consumer = pushConsumer({ ...options, tls: { ca: options.tls.ca }, consumerGroup: 'billing' }, 'events');
    const message = expect.stringMatching(/::1.*set tls\.servername/);
    expect(await failureOf(consumer.start())).toMatchObject({ code: 'TLS_FAILED', message });
  });

  test('an SQL92 selector is refused at the start', async () => {
    const selector = MessageSelector.bySql('amount > 5');
    const error = await failureOf(
      pushConsumer({ ...options, consumerGroup: 'billing' }, 'events', { selector }).start(),
    );
    expect(error).toMatchObject({ code: 'SELECTOR_REFUSED', message: expect.stringContaining('enablePropertyFilter') });
  });
});
