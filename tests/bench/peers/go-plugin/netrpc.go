package main

import (
	"net/rpc"

	plugin "github.com/hashicorp/go-plugin"
)

// Message is exported, as net/rpc requires.
type Message struct{ Text string }

type rpcPlugin struct{}

type rpcServer struct{}

func (rpcServer) Echo(message Message, answer *Message) error {
	*answer = message
	return nil
}

func (rpcPlugin) Server(*plugin.MuxBroker) (interface{}, error) {
	return rpcServer{}, nil
}

func (rpcPlugin) Client(_ *plugin.MuxBroker, client *rpc.Client) (interface{}, error) {
	return echoer(func(text string) (string, error) {
		var answer Message
		err := client.Call("Plugin.Echo", Message{text}, &answer)
		return answer.Text, err
	}), nil
}
