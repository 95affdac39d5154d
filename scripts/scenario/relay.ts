import { connect } from 'node:net';
import type { BrokerData, ClusterInfoBody, TopicRouteBody } from '../../packages/protocol/bodies';
import { RequestCode, ResponseCode } from '../../packages/protocol/codes';
import { parseBody, serializeBody } from '../../packages/protocol/json';
import { splitAddress } from '../../packages/remoting/address';
import type { Command } from '../../packages/remoting/command';
import { Faults } from '../../test-broker/wire/faults';
import { FrameServer } from '../../test-broker/wire/frame-server';
import { type Answer, Peer } from '../../test-broker/wire/peer';

/** Stands between clients and any cluster, with the mock's controls over their traffic. */
export class Relay extends Faults {
  readonly #version: number;
  /** By the address of the server behind each. */
  readonly #doors = new Map<string, FrameServer>();
  #namesrvAddr = '';

  private constructor(version: number) {
    super();
    this.#version = version;
  }

  /** @param upstreams the address of every server by name, `namesrv` among them */
  static async start(upstreams: ReadonlyMap<string, string>, version: number): Promise<Relay> {
    const relay = new Relay(version);
    for (const [name, address] of upstreams) await relay.#open(name, address);
    return relay;
  }

  /** What to give a client, so that all its traffic passes through here. */
  get namesrvAddr(): string {
    return this.#namesrvAddr;
  }

  async #open(name: string, address: string): Promise<void> {
    const upstreams = new Map<Peer, Peer>();
    const door: FrameServer = new FrameServer({
      name,
      version: this.#version,
      port: 0,
      interceptors: this.interceptors,
      handle: async (request, client) => this.#redirect(request, await upstreams.get(client)?.request(request)),
      onOpen: (client) => {
        const socket = connect(splitAddress(address)).on('close', () => client.socket.destroySoon());
        upstreams.set(client, new Peer(socket, this.#version, (request) => door.call(client, request)));
      },
      onClose: (client) => {
        upstreams.get(client)?.socket.destroySoon();
        upstreams.delete(client);
      },
    });
    await door.listen();
    this.servers.push(door);
    this.#doors.set(address, door);
    if (name === 'namesrv') this.#namesrvAddr = door.address;
  }

  /** Puts the relay's addresses into a name server's reply. */
  #redirect({ code }: Command, reply: Command | undefined): Answer {
    const isRoute = code === RequestCode.GET_ROUTEINFO_BY_TOPIC;
    if (reply?.code !== ResponseCode.SUCCESS || !(isRoute || code === RequestCode.GET_BROKER_CLUSTER_INFO))
      return reply;
    const body = parseBody(reply.body) as TopicRouteBody & ClusterInfoBody;
    const datas: BrokerData[] = isRoute ? body.brokerDatas : Object.values(body.brokerAddrTable);
    for (const { brokerAddrs } of datas) {
      for (const [id, address] of Object.entries(brokerAddrs)) {
        const door = this.#doors.get(address);
        if (!door) throw new Error(`The relay was not told of the broker at ${address}.`);
        brokerAddrs[id] = door.address;
      }
    }
    return { ...reply, body: serializeBody(body) };
  }
}
