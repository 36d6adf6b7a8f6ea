apiVersion: v2
name: supplied
version: 1.0.0
