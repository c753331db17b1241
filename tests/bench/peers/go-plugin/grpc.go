package main

import (
	"context"

	"github.com/golang/protobuf/ptypes/wrappers"
	plugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
)

type grpcPlugin struct{ plugin.NetRPCUnsupportedPlugin }

// What protoc would generate, around a message that protobuf ships, so that protoc is not needed.
var service = grpc.ServiceDesc{
	ServiceName: "bench.Echo",
	HandlerType: (*interface{})(nil),
	Methods:     []grpc.MethodDesc{{MethodName: "Echo", Handler: handle}},
}

func handle(
	_ interface{}, _ context.Context, decode func(interface{}) error, _ grpc.UnaryServerInterceptor,
) (interface{}, error) {
	message := new(wrappers.StringValue)
	return message, decode(message)
}

func (grpcPlugin) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	server.RegisterService(&service, struct{}{})
	return nil
}

func (grpcPlugin) GRPCClient(ctx context.Context, _ *plugin.GRPCBroker, link *grpc.ClientConn) (interface{}, error) {
	return echoer(func(text string) (string, error) {
		var answer wrappers.StringValue
		err := link.Invoke(ctx, "/bench.Echo/Echo", &wrappers.StringValue{Value: text}, &answer)
		return answer.Value, err
	}), nil
}
