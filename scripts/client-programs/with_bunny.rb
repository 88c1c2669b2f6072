# frozen_string_literal: true

# Confirms, returns, transactions and RPC with Bunny. Usage: with_bunny.rb URL

require 'bunny'

REPLY_TO = 'amq.rabbitmq.reply-to'

def expect(expected, found)
  raise "expected #{expected.inspect}, found #{found.inspect}" unless expected == found
end

def drain(queue)
  Enumerator.produce { queue.pop.last }.take_while(&:itself)
end

one, other = Array.new(2) { Bunny.new(ARGV.fetch(0)).start }

# Routable messages are confirmed, and the other is returned.
channel = one.create_channel
confirmed = channel.queue('confirmed', durable: true)
returned = Thread::Queue.new
exchange = channel.direct('jobs').on_return { |why, _, body| returned << [why.reply_code, body] }
confirmed.bind(exchange, routing_key: 'somewhere')
channel.confirm_select
%w[somewhere nowhere].each { |key| exchange.publish("to #{key}", routing_key: key, mandatory: true) }
expect true, channel.wait_for_confirms
expect [312, 'to nowhere'], returned.pop
expect ['to somewhere'], drain(confirmed)

# Only what is committed arrives.
channel = one.create_channel
orders = channel.queue('orders', durable: true)
channel.tx_select
orders.publish('rolled back')
channel.tx_rollback
orders.publish('committed')
channel.tx_commit
expect ['committed'], drain(orders)

# A call is answered.
server = other.create_channel
server.queue('shout', exclusive: true).subscribe do |_, call, body|
  server.default_exchange.publish(body.upcase, routing_key: call.reply_to, correlation_id: call.correlation_id)
end
channel = one.create_channel
answers = Thread::Queue.new
channel.basic_consume(REPLY_TO, 'answers', true) { |_, answer, body| answers << [answer.correlation_id, body] }
channel.default_exchange.publish('hello', routing_key: 'shout', reply_to: REPLY_TO, correlation_id: '7')
expect %w[7 HELLO], answers.pop

[one, other].each(&:close)
